package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	width = 16
	// prefetchDistance reaches well into the next packet. A frame is in another core's cache, and folding
	// takes too many instructions for the processor to run that far ahead by itself.
	prefetchDistance = 1024
)

// emitCLMUL emits a kernel for at least 16 bytes. It needs PCLMULQDQ, and SSE2 or AVX.
func emitCLMUL(c constants, fused, avx bool) {
	const stride = 4 * width
	name, multiply := "CLMUL", multiplyXMM
	if avx {
		name, multiply = "AVX", func(v, weights reg.VecVirtual) { multiplyAVX(v, weights) }
	}
	in, state := openKernel(name, fused)
	read := func(src, dst operand.Mem) reg.VecVirtual {
		v := loadXMM(src)
		if fused {
			build.MOVOU(v, dst)
		}
		return v
	}
	next := func(offset int) reg.VecVirtual { return read(in.src.Offset(offset), in.dst.Offset(offset)) }
	sum, carry := build.XMM(), build.XMM()
	weigh := func(v reg.VecVirtual, weights operand.Mem) {
		if avx {
			multiplyAVX(v, weights)
		} else {
			multiplyXMM(v, loadXMM(weights)) // SSE takes only aligned operands
		}
		build.PXOR(v, sum)
	}
	build.MOVQ(state.As64(), carry)
	build.PXOR(sum, sum)
	build.TESTQ(operand.U32(width-1), in.left)
	build.JNZ(operand.LabelRef("odd"))

	build.Label("whole")
	in.jumpIfBelow(stride, "rest")
	var lanes [4]reg.VecVirtual
	for i := range lanes {
		lanes[i] = next(i * width)
	}
	build.PXOR(carry, lanes[0])
	build.PXOR(carry, carry)
	in.advance(stride)
	build.JZ(operand.LabelRef("even"))
	if avx {
		foldEight(c, in, lanes)
	}
	in.jumpIfBelow(stride, "merge")
	by := loadXMM(c.foldBy(stride))
	build.Label("fold")
	for i, lane := range lanes {
		multiply(lane, by)
		build.PXOR(next(i*width), lane)
	}
	in.advance(stride)
	in.jumpIfAtLeast(stride, "fold")
	build.Label("merge")
	build.TESTQ(in.left, in.left)
	build.JNZ(operand.LabelRef("uneven"))
	merge := func(weights operand.Mem) {
		for i, lane := range lanes {
			weigh(lane, weights.Offset(i*width))
		}
	}

	build.Comment("A full packet ends here, with no weight to look up.")
	build.Label("even")
	merge(c.weights.Offset(farthest - stride))
	reduceXMM(c, sum)

	build.Label("uneven")
	merge(c.weightsAt(in.left, stride))
	in.jumpIfBelow(width, "reduce")

	build.Label("rest")
	weights := c.weightsAt(in.left, 0)
	build.Label("single")
	v := next(0)
	build.PXOR(carry, v)
	build.PXOR(carry, carry)
	weigh(v, weights)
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
	tail := read(in.src.Idx(in.left, 1).Offset(-width), in.dst.Idx(in.left, 1).Offset(-width))
	build.LEAQ(c.tailMask, masks)
	build.PAND(loadXMM(operand.Mem{Base: masks, Index: odd, Scale: 1}), tail)
	weigh(tail, c.foldBy(8))
	build.JMP(operand.LabelRef("whole"))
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
		v := loadXMM(in.src.Offset(i * width))
		if in.fused {
			build.MOVOU(v, in.dst.Offset(i*width))
		}
		lanes = append(lanes, v)
	}
	in.advance(half)
	by := loadXMM(c.foldBy(stride))
	build.Label("eight")
	for i, lane := range lanes {
		if i*width%64 == 0 {
			build.PREFETCHT0(in.src.Offset(prefetchDistance + i*width))
			if in.fused {
				build.PREFETCHT0(in.dst.Offset(prefetchDistance + i*width))
			}
		}
		var next operand.Op = in.src.Offset(i * width)
		if in.fused {
			next = loadXMM(in.src.Offset(i * width))
			build.MOVOU(next, in.dst.Offset(i*width))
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
