package icrc

import "golang.org/x/sys/cpu"

// supportedKernels lists the fastest first.
func supportedKernels() []kernel {
	if cpu.ARM64.HasCRC32 {
		return []kernel{armCRC32, slicing}
	}
	return []kernel{slicing}
}

func begin(network, headers []byte) State { return beginMasked(network, headers) }

func update(s State, p []byte) State {
	if chosen == armCRC32 {
		return updateCRC32(s, p)
	}
	return updateSlicing(s, p)
}

func copyUpdate(s State, dst, src []byte) State {
	if chosen == armCRC32 {
		return copyCRC32(s, dst, src)
	}
	return copySlicing(s, dst, src)
}

//go:noescape
func updateCRC32(s State, p []byte) State

//go:noescape
func copyCRC32(s State, dst, src []byte) State
