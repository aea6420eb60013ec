package main

import (
	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A stream is the input that a kernel has yet to read and, if it is fused, the place of its copy.
type stream struct {
	src, dst operand.Mem
	left     reg.Register
	fused    bool
}

// openKernel starts the function update<name> or copy<name>, and returns its input and starting state.
func openKernel(name string, fused bool) (in stream, state reg.GPVirtual) {
	if fused {
		build.TEXT("copy"+name, attr.NOSPLIT, "func(s uint32, dst, src *byte, n int) uint32")
		in.dst = pointer("dst")
	} else {
		build.TEXT("update"+name, attr.NOSPLIT, "func(s uint32, src *byte, n int) uint32")
	}
	build.Pragma("noescape")
	in.src, in.left, in.fused = pointer("src"), build.Load(build.Param("n"), build.GP64()), fused
	state = build.GP32()
	build.Load(build.Param("s"), state)
	return in, state
}

func pointer(parameter string) operand.Mem {
	return operand.Mem{Base: build.Load(build.Param(parameter), build.GP64())}
}

func (s stream) advance(n int) {
	build.ADDQ(operand.U32(n), s.src.Base)
	if s.fused {
		build.ADDQ(operand.U32(n), s.dst.Base)
	}
	build.SUBQ(operand.U32(n), s.left)
}

// prefetch asks once for each cache line, well into the next packet. A frame is in another core's cache,
// and folding takes too many instructions for the processor to run that far ahead by itself.
func (s stream) prefetch(offset int) {
	const distance, line = 1024, 64
	if offset%line != 0 {
		return
	}
	build.PREFETCHT0(s.src.Offset(distance + offset))
	if s.fused {
		build.PREFETCHT0(s.dst.Offset(distance + offset))
	}
}

func (s stream) jumpIfBelow(n int, label string) {
	build.CMPQ(s.left, operand.U32(n))
	build.JB(operand.LabelRef(label))
}

func (s stream) jumpIfAtLeast(n int, label string) {
	build.CMPQ(s.left, operand.U32(n))
	build.JAE(operand.LabelRef(label))
}

// Selectors of a carry-less multiplication: which word of each operand's lane.
const (
	lowByLow   = operand.U8(0x00)
	highByHigh = operand.U8(0x11)
	lowByHigh  = operand.U8(0x10)
)
