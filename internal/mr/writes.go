package mr

import (
	"encoding/binary"
	"errors"
	"io"
	"sync/atomic"
	"unsafe"
)

// writes keeps track of what backings have gathered, or are still landing. Those bytes are always of one queue pair's
// unfinished messages, so it is enough that its further writes wait for them, and fail after a loss.
type writes struct {
	unflushed Backing
	next      uint64 // the offset after what it has gathered
	writer    uint32
	// By QPN.
	lost    map[uint32]error
	landing map[uint32]*Landing
}

// Write places src at a place in the span, for a queue pair. A message's last word lands last, since programs poll it.
// Only the end of a message can return a *Landing.
func (w *writes) Write(s *Span, at int, src []byte, qpn uint32, endsMessage bool) error {
	offset := s.Offset + uint64(at)
	if w.unflushed != nil && (w.unflushed != s.Backing || w.writer != qpn || w.next != offset) {
		w.Flush()
	}
	if err := w.earlier(qpn); err != nil {
		return err
	}
	switch {
	case s.Backing != nil:
		w.unflushed, w.writer, w.next = s.Backing, qpn, offset+uint64(len(src))
		err := s.Backing.Write(src, offset, endsMessage)
		if taken := w.note(qpn, err); endsMessage || !taken {
			return err
		}
	case endsMessage:
		copyLastWordLast(s.Memory[at:][:len(src)], src)
	default:
		copy(s.Memory[at:], src)
	}
	return nil
}

// earlier returns what a queue pair's earlier writes hold against its next.
func (w *writes) earlier(qpn uint32) error {
	switch {
	case len(w.landing)+len(w.lost) == 0:
		return nil
	case w.IsLanding(qpn):
		return ErrNotReady
	}
	return w.lost[qpn]
}

// IsLanding reports whether a queue pair has bytes on their way to memory.
func (w *writes) IsLanding(qpn uint32) bool { return w.landing[qpn] != nil }

// Settle takes note of the landings that have ended.
func (w *writes) Settle() {
	for qpn, landing := range w.landing {
		if landing.Ended {
			delete(w.landing, qpn)
			if !landing.abandoned {
				w.note(qpn, landing.Err)
			}
		}
	}
}

// Flush places what a backing has gathered. It must come before a completion gives a buffer back.
func (w *writes) Flush() {
	if w.unflushed == nil {
		return
	}
	err := w.unflushed.Flush()
	if taken := w.note(w.writer, err); !taken && errors.Is(err, ErrNotReady) { // too late to ask for the bytes again
		w.lost[w.writer] = io.ErrShortWrite
	}
	w.unflushed = nil
}

// note records a backing's result, and reports whether it has taken the bytes.
func (w *writes) note(qpn uint32, err error) (taken bool) {
	if err == nil {
		return true
	}
	landing, late := errors.AsType[*Landing](err)
	switch {
	case late:
		w.landing[qpn] = landing
	case !errors.Is(err, ErrNotReady):
		w.lost[qpn] = err
	}
	return late
}

// Abandon forgets a queue pair's unfinished messages, and their losses.
func (w *writes) Abandon(qpn uint32) {
	w.Flush()
	delete(w.lost, qpn)
	if landing := w.landing[qpn]; landing != nil {
		landing.abandoned = true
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
	if process, ok := s.Backing.(ProcessBacking); ok {
		if err := w.earlier(qpn); err != nil {
			return 0, err
		}
		old, err := process.Update(s.Offset, change)
		w.note(qpn, err)
		return old, err
	}
	scratch := make([]byte, 8)
	s.Message = Message{Length: 8}
	found, err := s.Read(scratch, 0)
	if err != nil {
		return 0, err
	}
	old := binary.NativeEndian.Uint64(found)
	return old, w.Write(s, 0, binary.NativeEndian.AppendUint64(scratch[:0], change(old)), qpn, true)
}
