package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	width = 16
	block = 4 * width
)

// An extension is the newest set of instructions that a kernel uses, and ends the kernel's name.
type extension string

const (
	sse  extension = "CLMUL"
	avx  extension = "AVX"
	avx2 extension = "AVX2"
)

// emitCLMUL emits a kernel for at least 16 bytes.
func emitCLMUL(c constants, fused bool, e extension) {
	in, state := openKernel(string(e), fused)
	sum, carry := build.XMM(), build.XMM()
	build.MOVQ(state.As64(), carry)
	build.PXOR(sum, sum)
	build.TESTQ(operand.U32(width-1), in.left)
	build.JNZ(operand.LabelRef("odd"))

	build.Label("whole")
	in.jumpIfBelow(block, "rest")
	if e == avx2 {
		foldBlocksAVX2(c, in, sum, carry)
	} else {
		foldBlocks(c, in, sum, carry, e)
	}
	in.jumpIfBelow(width, "reduce")

	build.Label("rest")
	weights := c.weightsAt(in.left, 0)
	build.Label("single")
	v := nextXMM(in, 0)
	build.PXOR(carry, v)
	build.PXOR(carry, carry)
	weighXMM(v, weights, sum, e)
	build.ADDQ(operand.U8(width), weights.Base)
	in.advance(width)
	in.jumpIfAtLeast(width, "single")

	build.Label("reduce")
	reduceXMM(c, sum)

	build.Comment("The odd bytes at the end go first, so that a copy's overlap is rewritten with what gets folded.")
	build.Label("odd")
	odd, masks := build.GP64(), build.GP64()
	build.MOVQ(in.left, odd)
	build.ANDQ(operand.U8(width-1), odd)
	end := in
	end.src, end.dst = in.src.Idx(in.left, 1), in.dst.Idx(in.left, 1)
	tail := nextXMM(end, -width)
	build.LEAQ(c.tailMask, masks)
	build.PAND(loadXMM(operand.Mem{Base: masks, Index: odd, Scale: 1}), tail)
	weighXMM(tail, c.foldBy(8), sum, e)
	build.JMP(operand.LabelRef("whole"))
}

// foldBlocks adds carry and the input's whole blocks, of which there is at least one, to sum.
func foldBlocks(c constants, in stream, sum, carry reg.VecVirtual, e extension) {
	var lanes [4]reg.VecVirtual
	for i := range lanes {
		lanes[i] = nextXMM(in, i*width)
	}
	build.PXOR(carry, lanes[0])
	build.PXOR(carry, carry)
	in.advance(block)
	build.JZ(operand.LabelRef("even"))
	if e == avx {
		foldEight(c, in, lanes)
	}
	in.jumpIfBelow(block, "merge")
	by := loadXMM(c.foldBy(block))
	build.Label("fold")
	for i, lane := range lanes {
		if e == avx {
			multiplyAVX(lane, by)
		} else {
			multiplyXMM(lane, by)
		}
		build.PXOR(nextXMM(in, i*width), lane)
	}
	in.advance(block)
	in.jumpIfAtLeast(block, "fold")
	endBlocks(c, in, sum, func(weights operand.Mem) {
		for i, lane := range lanes {
			weighXMM(lane, weights.Offset(i*width), sum, e)
		}
	})
}

// endBlocks has merge add the lanes to sum, and returns from the kernel if no input is left.
func endBlocks(c constants, in stream, sum reg.VecVirtual, merge func(weights operand.Mem)) {
	build.Label("merge")
	build.TESTQ(in.left, in.left)
	build.JNZ(operand.LabelRef("uneven"))

	build.Comment("A full packet ends here, with no weight to look up.")
	build.Label("even")
	merge(c.weights.Offset(farthest - block))
	reduceXMM(c, sum)

	build.Label("uneven")
	merge(c.weightsAt(in.left, block))
}

func nextXMM(in stream, offset int) reg.VecVirtual {
	v := loadXMM(in.src.Offset(offset))
	if in.fused {
		build.MOVOU(v, in.dst.Offset(offset))
	}
	return v
}

// weighXMM adds the products of v's words and their weights to sum.
func weighXMM(v reg.VecVirtual, weights operand.Mem, sum reg.VecVirtual, e extension) {
	if e == sse {
		multiplyXMM(v, loadXMM(weights)) // SSE takes only aligned operands
	} else {
		multiplyAVX(v, weights)
	}
	build.PXOR(v, sum)
}

// reduceXMM returns the remainder of the sum.
func reduceXMM(c constants, sum reg.VecVirtual) {
	barrett, product, result := loadXMM(c.barrett), build.XMM(), build.GP64()
	build.MOVO(sum, product)
	build.PCLMULQDQ(lowByLow, barrett, product)
	build.PCLMULQDQ(lowByHigh, barrett, product)
	build.PXOR(product, sum)
	build.PSRLDQ(operand.U8(8), sum)
	build.MOVQ(sum, result)
	build.Store(result.As32(), build.ReturnIndex(0))
	build.RET()
}

func loadXMM(from operand.Mem) reg.VecVirtual {
	v := build.XMM()
	build.MOVOU(from, v)
	return v
}

// multiplyXMM replaces v with the sum of its words' products with their weights.
func multiplyXMM(v, weights reg.VecVirtual) {
	high := build.XMM()
	build.MOVO(v, high)
	build.PCLMULQDQ(lowByLow, weights, v)
	build.PCLMULQDQ(highByHigh, weights, high)
	build.PXOR(high, v)
}

func multiplyAVX(v reg.VecVirtual, weights operand.Op) {
	high := build.XMM()
	if v.Size() == ymmWidth {
		high = build.YMM()
	}
	build.VPCLMULQDQ(highByHigh, weights, v, high)
	build.VPCLMULQDQ(lowByLow, weights, v, v)
	build.VPXOR(high, v, v)
}

// foldEight takes most of a long input through twice as many lanes, so that no multiplication waits for
// the one before, and leaves the result in the four that it was given.
func foldEight(c constants, in stream, four [4]reg.VecVirtual) {
	const half, stride = 4 * width, 8 * width
	in.jumpIfBelow(half+stride, "four")
	lanes := four[:]
	for i := range four {
		lanes = append(lanes, nextXMM(in, i*width))
	}
	in.advance(half)
	by := loadXMM(c.foldBy(stride))
	build.Label("eight")
	for i, lane := range lanes {
		in.prefetch(i * width)
		var next operand.Op = in.src.Offset(i * width)
		if in.fused {
			next = nextXMM(in, i*width)
		}
		multiplyAVX(lane, by)
		build.VPXOR(next, lane, lane)
	}
	in.advance(stride)
	in.jumpIfAtLeast(stride, "eight")
	by = loadXMM(c.foldBy(half))
	for i, lane := range four {
		multiplyAVX(lane, by)
		build.VPXOR(lanes[len(four)+i], lane, lane)
	}
	build.Label("four")
}
