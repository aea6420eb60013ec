package main

import (
	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const zmmWidth = 64

// Only registers from 16 up are used: SSE code cannot see them, so no VZEROUPPER is needed.
var (
	zSum, zCarry, zData, zLow, zWeights = reg.Z16, reg.Z17, reg.Z18, reg.Z19, reg.Z20
	zLanes                              = [4]reg.VecPhysical{reg.Z21, reg.Z22, reg.Z23, reg.Z24}
)

// Truth tables for VPTERNLOG, whose last operand is a and whose first is c.
const (
	xorOfAll = operand.U8(0x96)
	aOrBXorC = operand.U8(0x56)
)

// emitAVX512 emits a kernel for any length.
func emitAVX512(c constants, fused bool) {
	const stride = len(zLanes) * zmmWidth
	in, state := openKernel("AVX512", fused)
	build.VMOVD(state, zCarry.AsX())
	build.VPXORQ(zSum.AsX(), zSum.AsX(), zSum.AsX())
	in.jumpIfAtLeast(stride, "long")
	build.Label("rest")
	weighRest(in, c.weightsAt(in.left, 0), build.VPXORQ)
	build.Label("reduce")
	reduceZMM(c)

	build.Label("long")
	for i, lane := range zLanes {
		readZMM(in, i*zmmWidth, lane)
	}
	build.VPXORQ(zCarry, zLanes[0], zLanes[0])
	build.VPXORQ(zCarry.AsX(), zCarry.AsX(), zCarry.AsX())
	in.advance(stride)
	in.jumpIfBelow(stride, "merge")
	build.VBROADCASTI32X4(c.foldBy(stride), zWeights)
	build.Label("fold")
	for i, lane := range zLanes {
		readZMM(in, i*zmmWidth, zData)
		build.VPCLMULQDQ(lowByLow, zWeights, lane, zLow)
		build.VPCLMULQDQ(highByHigh, zWeights, lane, lane)
		build.VPTERNLOGQ(xorOfAll, zData, zLow, lane)
	}
	in.advance(stride)
	in.jumpIfAtLeast(stride, "fold")
	build.Label("merge")
	weights := c.weightsAt(in.left, stride)
	for i, lane := range zLanes {
		weighZMM(lane, weights.Offset(i*zmmWidth))
	}
	build.TESTQ(in.left, in.left)
	build.JZ(operand.LabelRef("reduce"))
	build.JMP(operand.LabelRef("rest"))
}

// emitBeginAVX512 emits Begin with the masks applied in registers. Both slices together must be within
// the weight table's reach.
func emitBeginAVX512(c constants) {
	build.TEXT("beginAVX512", attr.NOSPLIT, "func(network *byte, networkSize int, headers *byte, n int) uint32")
	build.Pragma("noescape")
	network, size := pointer("network"), build.Load(build.Param("networkSize"), build.GP64())
	in := stream{src: pointer("headers"), left: build.Load(build.Param("n"), build.GP64())}
	build.VMOVDQU8_Z(network, firstBytes(size), zData)

	build.Comment("Bit 5 of the size tells IPv6's 48 from IPv4's 28.")
	masks, version := build.GP64(), build.GP64()
	build.LEAQ(c.networkMasks, masks)
	build.MOVQ(size, version)
	build.ANDQ(operand.U8(32), version)
	build.VMOVDQU64(operand.Mem{Base: masks, Index: version, Scale: 2}, zLow)
	build.VMOVQ(c.prefix, zCarry.AsX())
	build.VPTERNLOGQ(aOrBXorC, zCarry, zLow, zData)
	build.VPXORQ(zSum.AsX(), zSum.AsX(), zSum.AsX())
	build.ADDQ(in.left, size)
	weighZMM(zData, c.weightsAt(size, 0))

	build.VMOVQ(c.bthMask, zCarry.AsX())
	weighRest(in, c.weightsAt(in.left, 0), build.VPORQ)
	reduceZMM(c)
}

func readZMM(in stream, offset int, v reg.VecPhysical) {
	build.VMOVDQU64(in.src.Offset(offset), v)
	if in.fused {
		build.VMOVDQU64(v, in.dst.Offset(offset))
	}
}

// firstBytes emits a mask of a vector's first n bytes.
func firstBytes(n reg.Register) reg.Register {
	bits, mask := build.GP64(), build.K()
	build.MOVQ(operand.I32(-1), bits)
	build.BZHIQ(n, bits, bits)
	build.KMOVQ(bits, mask)
	return mask
}

// weighZMM adds the products of v's words and their weights to zSum.
func weighZMM(v reg.VecPhysical, weights operand.Mem) {
	build.VMOVDQU64(weights, zWeights)
	build.VPCLMULQDQ(lowByLow, zWeights, v, zLow)
	build.VPCLMULQDQ(highByHigh, zWeights, v, v)
	build.VPTERNLOGQ(xorOfAll, v, zLow, zSum)
}

// weighRest adds all that is left of the input to zSum, after combining its first vector with zCarry.
func weighRest(in stream, weights operand.Mem, combine func(...operand.Op)) {
	in.jumpIfBelow(zmmWidth+1, "last")
	build.Label("single")
	readZMM(in, 0, zData)
	combine(zCarry, zData, zData)
	build.VPXORQ(zCarry.AsX(), zCarry.AsX(), zCarry.AsX())
	weighZMM(zData, weights)
	build.ADDQ(operand.U8(zmmWidth), weights.Base)
	in.advance(zmmWidth)
	in.jumpIfAtLeast(zmmWidth+1, "single")

	build.Label("last")
	mask := firstBytes(in.left)
	build.VMOVDQU8_Z(in.src, mask, zData)
	if in.fused {
		build.VMOVDQU8(zData, mask, in.dst)
	}
	combine(zCarry, zData, zData)
	weighZMM(zData, weights)
}

// reduceZMM returns the remainder of the sum of zSum's lanes.
func reduceZMM(c constants) {
	sum, low, barrett, result := zSum.AsX(), zLow.AsX(), zWeights.AsX(), build.GP32()
	build.VEXTRACTI64X4(operand.U8(1), zSum, zLow.AsY())
	build.VPXORQ(zLow.AsY(), zSum.AsY(), zSum.AsY())
	build.VEXTRACTI32X4(operand.U8(1), zSum.AsY(), low)
	build.VPXORQ(low, sum, sum)
	build.VMOVDQU64(c.barrett, barrett)
	build.VPCLMULQDQ(lowByLow, barrett, sum, low)
	build.VPCLMULQDQ(lowByHigh, barrett, low, low)
	build.VPXORQ(low, sum, sum)
	build.VPEXTRD(operand.U8(2), sum, result)
	build.Store(result, build.ReturnIndex(0))
	build.RET()
}
