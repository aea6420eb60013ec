package mr

import (
	"encoding/binary"
	"errors"
	"io"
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

// writes keeps track of what backings have gathered. Those bytes are always of one queue pair's unfinished messages,
// so after a loss it is enough that its further writes fail.
type writes struct {
	unflushed Backing
	writer    uint32
	lost      map[uint32]error // by QPN
}

// Write places src at a place in the span, for a queue pair. A message's last word lands last, since programs poll it.
func (w *writes) Write(s *Span, at int, src []byte, qpn uint32, endsMessage bool) error {
	if w.unflushed != nil && (w.unflushed != s.Backing || w.writer != qpn) {
		w.Flush()
	}
	if len(w.lost) > 0 && w.lost[qpn] != nil {
		return w.lost[qpn]
	}
	switch {
	case s.Backing != nil:
		w.unflushed, w.writer = s.Backing, qpn
		return w.note(s.Backing.Write(src, s.Offset+uint64(at), endsMessage))
	case endsMessage:
		copyLastWordLast(s.Memory[at:][:len(src)], src)
	default:
		copy(s.Memory[at:], src)
	}
	return nil
}

// Flush places what a backing has gathered. It must come before a completion gives a buffer back.
func (w *writes) Flush() {
	if w.unflushed == nil {
		return
	}
	err := w.unflushed.Flush()
	if errors.Is(err, ErrNotReady) { // too late to ask for the bytes again
		err = io.ErrShortWrite
	}
	_ = w.note(err)
	w.unflushed = nil
}

func (w *writes) note(err error) error {
	if err != nil && !errors.Is(err, ErrNotReady) {
		w.lost[w.writer] = err
	}
	return err
}

// Abandon forgets a queue pair's unfinished messages, and their losses.
func (w *writes) Abandon(qpn uint32) {
	w.Flush()
	delete(w.lost, qpn)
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

// Update replaces the host-order integer in an 8-byte span, and returns the old one. On aligned memory
// it is atomic against the processor's own atomics too.
func (w *writes) Update(s *Span, qpn uint32, change func(old uint64) uint64) (uint64, error) {
	if word := unsafe.Pointer(unsafe.SliceData(s.Memory)); len(s.Memory) == 8 && uintptr(word)%8 == 0 {
		for {
			old := atomic.LoadUint64((*uint64)(word))
			if atomic.CompareAndSwapUint64((*uint64)(word), old, change(old)) {
				return old, nil
			}
		}
	}
	w.Flush()
	scratch := make([]byte, 8)
	s.Message = Message{Length: 8}
	found, err := s.Read(scratch, 0)
	if err != nil {
		return 0, err
	}
	old := binary.NativeEndian.Uint64(found)
	return old, w.Write(s, 0, binary.NativeEndian.AppendUint64(scratch[:0], change(old)), qpn, true)
}
