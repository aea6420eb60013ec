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
}

// SpanOf returns the span of mapped memory.
func SpanOf(memory []byte) Span { return Span{Memory: memory, Length: uint64(len(memory))} }

// Read fills dst, which is as long as the span.
func (s *Span) Read(dst []byte) error {
	if s.Backing == nil {
		copy(dst, s.Memory)
		return nil
	}
	if n, err := s.Backing.ReadAt(dst, int64(s.Offset)); n < len(dst) {
		return err
	}
	return nil
}

var barrier atomic.Uint32

// Write places src, which is as long as the span. If it ends a message its last byte lands last, since
// programs poll that byte.
func (s *Span) Write(src []byte, endsMessage bool) error {
	switch last := len(src) - 1; {
	case s.Backing != nil:
		if far, ok := s.Backing.(*distant); ok {
			return far.gather(src, s.Offset, endsMessage)
		}
		_, err := s.Backing.WriteAt(src, int64(s.Offset))
		return err
	case endsMessage && last >= 0:
		copy(s.Memory, src[:last])
		if runtime.GOARCH != "amd64" { // where stores are ordered already
			barrier.Add(1)
		}
		s.Memory[last] = src[last]
	default:
		copy(s.Memory, src)
	}
	return nil
}

// Update replaces the host-order integer in an 8-byte span, and returns the old one. On aligned memory
// it is atomic against the processor's own atomics too.
func (s *Span) Update(change func(old uint64) uint64) (uint64, error) {
	if word := unsafe.Pointer(unsafe.SliceData(s.Memory)); len(s.Memory) == 8 && uintptr(word)%8 == 0 {
		for {
			old := atomic.LoadUint64((*uint64)(word))
			if atomic.CompareAndSwapUint64((*uint64)(word), old, change(old)) {
				return old, nil
			}
		}
	}
	b := make([]byte, 8)
	if err := s.Read(b); err != nil {
		return 0, err
	}
	old := binary.NativeEndian.Uint64(b)
	binary.NativeEndian.PutUint64(b, change(old))
	if s.Backing == nil {
		return old, s.Write(b, false)
	}
	_, err := s.Backing.WriteAt(b, int64(s.Offset))
	return old, err
}
