package icrc

import (
	"golang.org/x/sys/cpu"
)

//go:generate go run ./gen -out vector_amd64.s -stubs vector_amd64.go -pkg icrc

const (
	shortestCLMUL = 16
	// longestBegin keeps beginAVX512 within its table of weights.
	longestBegin = 448
)

// supportedKernels lists the fastest first.
func supportedKernels() []kernel {
	x := &cpu.X86
	switch {
	case !x.HasPCLMULQDQ:
		return []kernel{slicing}
	case x.HasAVX512F && x.HasAVX512VL && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VPCLMULQDQ && x.HasBMI2:
		return []kernel{avx512, avx2, avx, clmul, slicing}
	case x.HasAVX2 && x.HasVPCLMULQDQ:
		return []kernel{avx2, avx, clmul, slicing}
	case x.HasAVX:
		return []kernel{avx, clmul, slicing}
	default:
		return []kernel{clmul, slicing}
	}
}

func begin(network, headers []byte) State {
	switch {
	case chosen != avx512:
		return beginMasked(network, headers)
	case len(headers) <= longestBegin:
		return State(beginAVX512(&network[0], len(network), &headers[0], len(headers)))
	default:
		// The split leaves whole vectors for the bulk.
		n := bthSize + (len(headers)-bthSize)%64
		s := beginAVX512(&network[0], len(network), &headers[0], n)
		return State(updateAVX512(s, &headers[n], len(headers)-n))
	}
}

func update(s State, p []byte) State {
	switch {
	case chosen == avx512 && len(p) > 0:
		return State(updateAVX512(uint32(s), &p[0], len(p)))
	case chosen == avx2 && len(p) >= shortestCLMUL:
		return State(updateAVX2(uint32(s), &p[0], len(p)))
	case chosen == avx && len(p) >= shortestCLMUL:
		return State(updateAVX(uint32(s), &p[0], len(p)))
	case chosen == clmul && len(p) >= shortestCLMUL:
		return State(updateCLMUL(uint32(s), &p[0], len(p)))
	default:
		return updateSlicing(s, p)
	}
}

func copyUpdate(s State, dst, src []byte) State {
	switch {
	case chosen == avx512 && len(src) > 0:
		return State(copyAVX512(uint32(s), &dst[0], &src[0], len(src)))
	case chosen == avx2 && len(src) >= shortestCLMUL:
		return State(copyAVX2(uint32(s), &dst[0], &src[0], len(src)))
	case chosen == avx && len(src) >= shortestCLMUL:
		return State(copyAVX(uint32(s), &dst[0], &src[0], len(src)))
	case chosen == clmul && len(src) >= shortestCLMUL:
		return State(copyCLMUL(uint32(s), &dst[0], &src[0], len(src)))
	default:
		return copySlicing(s, dst, src)
	}
}
