package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const ymmWidth = 32

// foldBlocksAVX2 is foldBlocks with 256-bit multiplications, which processors without AVX-512 can have.
func foldBlocksAVX2(c constants, in stream, sum, carry reg.VecVirtual) {
	read := func(offset int) reg.VecVirtual {
		v := build.YMM()
		build.VMOVDQU(in.src.Offset(offset), v)
		if in.fused {
			build.VMOVDQU(v, in.dst.Offset(offset))
		}
		return v
	}
	foldBy := func(stride int) reg.VecVirtual {
		by := build.YMM()
		build.VBROADCASTI128(c.foldBy(stride), by)
		return by
	}
	loop := func(label string, lanes []reg.VecVirtual, prefetching bool) {
		stride := len(lanes) * ymmWidth
		by := foldBy(stride)
		build.Label(label)
		for i, lane := range lanes {
			if prefetching {
				in.prefetch(i * ymmWidth)
			}
			multiplyAVX(lane, by)
			build.VPXOR(read(i*ymmWidth), lane, lane)
		}
		in.advance(stride)
		in.jumpIfAtLeast(stride, label)
	}

	two := []reg.VecVirtual{read(0), read(ymmWidth)}
	wideCarry := build.YMM()
	build.VMOVDQA(carry, wideCarry.AsX()) // clears the upper half
	build.VPXOR(wideCarry, two[0], two[0])
	build.VPXOR(carry, carry, carry)
	in.advance(block)
	build.JZ(operand.LabelRef("even"))

	in.jumpIfBelow(3*block, "narrow")
	four := []reg.VecVirtual{two[0], two[1], read(0), read(ymmWidth)}
	in.advance(block)
	loop("wide", four, true)
	by := foldBy(block)
	for i, lane := range two {
		multiplyAVX(lane, by)
		build.VPXOR(four[len(two)+i], lane, lane)
	}
	build.Label("narrow")
	in.jumpIfBelow(block, "merge")
	loop("fold", two, false)

	endBlocks(c, in, sum, func(weights operand.Mem) {
		for i, lane := range two {
			multiplyAVX(lane, weights.Offset(i*ymmWidth))
		}
		build.VPXOR(two[1], two[0], two[0])
		build.VEXTRACTI128(operand.U8(1), two[0], two[1].AsX())
		build.VPXOR(two[0].AsX(), sum, sum)
		build.VPXOR(two[1].AsX(), sum, sum)
		build.VZEROUPPER() // SSE code follows
	})
}
