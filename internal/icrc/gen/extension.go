package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// An extension is the newest set of instructions that a kernel uses, and ends the kernel's name.
type extension string

const (
	sse  extension = "CLMUL"
	avx  extension = "AVX"
	avx2 extension = "AVX2" // with 256-bit multiplications, which processors without AVX-512 can have
)

const ymmWidth = 32

// readBlock reads the next block into the extension's widest vectors.
func (e extension) readBlock(in stream) (lanes []reg.VecVirtual) {
	for offset := 0; offset < block; {
		lane := e.read(in, offset)
		lanes = append(lanes, lane)
		offset += int(lane.Size())
	}
	return lanes
}

func (e extension) read(in stream, offset int) reg.VecVirtual {
	if e != avx2 {
		return nextXMM(in, offset)
	}
	v := build.YMM()
	build.VMOVDQU(in.src.Offset(offset), v)
	if in.fused {
		build.VMOVDQU(v, in.dst.Offset(offset))
	}
	return v
}

// broadcast loads a pair of weights for every 16 bytes of a lane.
func (e extension) broadcast(weights operand.Mem) reg.VecVirtual {
	if e != avx2 {
		return loadXMM(weights)
	}
	v := build.YMM()
	build.VBROADCASTI128(weights, v)
	return v
}

func (e extension) multiply(lane, weights reg.VecVirtual) {
	if e == sse {
		multiplyXMM(lane, weights)
	} else {
		multiplyAVX(lane, weights)
	}
}

func (e extension) add(v, to reg.VecVirtual) {
	if e == avx2 {
		build.VPXOR(v, to, to)
	} else {
		build.PXOR(v, to)
	}
}

// widen returns a 16-byte value as a lane.
func (e extension) widen(v reg.VecVirtual) reg.VecVirtual {
	if e != avx2 {
		return v
	}
	wide := build.YMM()
	build.VMOVDQA(v, wide.AsX()) // clears the upper half
	return wide
}

// merge adds the products of a block's lanes and their weights to sum.
func (e extension) merge(lanes []reg.VecVirtual, weights operand.Mem, sum reg.VecVirtual) {
	if e != avx2 {
		for i, lane := range lanes {
			weighXMM(lane, weights.Offset(i*width), sum, e)
		}
		return
	}
	for i, lane := range lanes {
		multiplyAVX(lane, weights.Offset(i*ymmWidth))
	}
	build.VPXOR(lanes[1], lanes[0], lanes[0])
	build.VEXTRACTI128(operand.U8(1), lanes[0], lanes[1].AsX())
	build.VPXOR(lanes[0].AsX(), sum, sum)
	build.VPXOR(lanes[1].AsX(), sum, sum)
	build.VZEROUPPER() // SSE code follows
}
