package mr

import (
	"encoding/binary"
	"runtime"
	"sync/atomic"
	"unsafe"
)

// Span is a checked range: Memory, or else Length bytes of Backing from Offset.
type Span struct {
	Memory  []byte
	Backing Backing
	Offset  uint64
	Length  uint64
	// Message is what the span's first byte is sent as.
	Message Message
}

// SpanOf returns the span of mapped memory.
func SpanOf(memory []byte) Span { return Span{Memory: memory, Length: uint64(len(memory))} }

// Read returns len(scratch) bytes from a place in the span. Only a backing uses scratch.
func (s *Span) Read(scratch []byte, at int) ([]byte, error) {
	if s.Backing == nil {
		return s.Memory[at:][:len(scratch)], nil
	}
	return s.readBacking(scratch, at)
}

func (s *Span) readBacking(scratch []byte, at int) ([]byte, error) {
	message := s.Message
	message.Offset += uint32(at)
	return s.Backing.Read(scratch, s.Offset+uint64(at), message)
}

// LastWord returns how many of the length bytes at an address lie in the last aligned 8 that they touch.
func LastWord(address uint64, length int) int {
	return min(length, int((address+uint64(length)-1)%8)+1)
}

var barrier atomic.Uint32

func copyLastWordLast(dst, src []byte) {
	head := len(src) - LastWord(uint64(uintptr(unsafe.Pointer(unsafe.SliceData(dst)))), len(src))
	copy(dst, src[:head])
	if runtime.GOARCH != "amd64" { // where stores are ordered already
		barrier.Add(1)
	}
	if len(src)-head == 8 {
		// PutUint64 is one store only where the compiler merges its eight.
		*(*uint64)(unsafe.Pointer(&dst[head])) = binary.NativeEndian.Uint64(src[head:])
		return
	}
	for i := head; i < len(src); i++ {
		dst[i] = src[i]
	}
}
