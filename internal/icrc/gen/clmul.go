package main

import (
	"slices"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	width = 16
	block = 4 * width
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
	foldBlocks(c, in, sum, carry, e)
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

// foldBlocks adds carry and the input's whole blocks, of which there is at least one, to sum. It returns from
// the kernel if no input is left.
func foldBlocks(c constants, in stream, sum, carry reg.VecVirtual, e extension) {
	lanes := e.readBlock(in)
	e.add(e.widen(carry), lanes[0])
	e.add(carry, carry)
	in.advance(block)
	build.JZ(operand.LabelRef("even"))
	if e != sse {
		foldPairs(c, in, lanes, e)
	}
	in.jumpIfBelow(block, "merge")
	by := e.broadcast(c.foldBy(block))
	build.Label("fold")
	for i, lane := range lanes {
		e.multiply(lane, by)
		e.add(e.read(in, i*int(lane.Size())), lane)
	}
	in.advance(block)
	in.jumpIfAtLeast(block, "fold")
	build.Label("merge")
	build.TESTQ(in.left, in.left)
	build.JNZ(operand.LabelRef("uneven"))

	build.Comment("A full packet ends here, with no weight to look up.")
	build.Label("even")
	e.merge(lanes, c.weights.Offset(farthest-block), sum)
	reduceXMM(c, sum)

	build.Label("uneven")
	e.merge(lanes, c.weightsAt(in.left, block), sum)
}

// foldPairs takes most of a long input two blocks at a time, so that no multiplication waits for the one
// before, and leaves the result in the lanes that it was given.
func foldPairs(c constants, in stream, first []reg.VecVirtual, e extension) {
	const stride = 2 * block
	in.jumpIfBelow(block+stride, "blocks")
	second := e.readBlock(in)
	in.advance(block)
	by := e.broadcast(c.foldBy(stride))
	build.Label("pairs")
	for i, lane := range slices.Concat(first, second) {
		offset := i * int(lane.Size())
		in.prefetch(offset)
		var next operand.Op = in.src.Offset(offset)
		if in.fused {
			next = e.read(in, offset)
		}
		multiplyAVX(lane, by)
		build.VPXOR(next, lane, lane)
	}
	in.advance(stride)
	in.jumpIfAtLeast(stride, "pairs")
	by = e.broadcast(c.foldBy(block))
	for i, lane := range first {
		multiplyAVX(lane, by)
		build.VPXOR(second[i], lane, lane)
	}
	build.Label("blocks")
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
