package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// emitCLMUL emits a kernel that needs only SSE2 and PCLMULQDQ, for at least 16 bytes.
func emitCLMUL(c constants, fused bool) {
	const width, stride = 16, 4 * 16
	in, state := openKernel("CLMUL", fused)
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
		multiplyXMM(v, loadXMM(weights))
		build.PXOR(v, sum)
	}
	build.MOVQ(state.As64(), carry)
	build.PXOR(sum, sum)

	build.Comment("The odd bytes at the end go first, so that a copy's overlap is rewritten with what gets folded.")
	odd, masks := build.GP64(), build.GP64()
	build.MOVQ(in.left, odd)
	build.ANDQ(operand.U8(width-1), odd)
	build.JZ(operand.LabelRef("whole"))
	tail := read(in.src.Idx(in.left, 1).Offset(-width), in.dst.Idx(in.left, 1).Offset(-width))
	build.LEAQ(c.tailMask, masks)
	build.PAND(loadXMM(operand.Mem{Base: masks, Index: odd, Scale: 1}), tail)
	weigh(tail, c.foldBy(8))

	build.Label("whole")
	in.jumpIfBelow(stride, "rest")
	var lanes [4]reg.VecVirtual
	for i := range lanes {
		lanes[i] = next(i * width)
	}
	build.PXOR(carry, lanes[0])
	build.PXOR(carry, carry)
	in.advance(stride)
	in.jumpIfBelow(stride, "merge")
	by := loadXMM(c.foldBy(stride))
	build.Label("fold")
	for i, lane := range lanes {
		multiplyXMM(lane, by)
		build.PXOR(next(i*width), lane)
	}
	in.advance(stride)
	in.jumpIfAtLeast(stride, "fold")
	build.Label("merge")
	weights := c.weightsAt(in.left, stride)
	for i, lane := range lanes {
		weigh(lane, weights.Offset(i*width))
	}
	in.jumpIfBelow(width, "reduce")

	build.Label("rest")
	weights = c.weightsAt(in.left, 0)
	build.Label("single")
	v := next(0)
	build.PXOR(carry, v)
	build.PXOR(carry, carry)
	weigh(v, weights)
	build.ADDQ(operand.U8(width), weights.Base)
	in.advance(width)
	in.jumpIfAtLeast(width, "single")

	build.Label("reduce")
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
