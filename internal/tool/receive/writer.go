package receive

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/roced/roced/internal/pattern"
)

// writer checks and saves a spool's chunks, on a goroutine of its own.
type writer struct {
	out  io.WriterAt // nil keeps nothing
	size int64       // later bytes are dropped
	// patterns are what the data may be. The first chunk leaves one.
	patterns []pattern.Width
	busy     atomic.Bool // in a write
	writes   atomic.Int64
	done     chan struct{}

	// To be read once done is closed.
	saved    extents
	err      error
	mismatch *MismatchError
}

func (w *writer) run(s *spool) {
	defer close(w.done)
	for c := range s.filled {
		c.data = c.data[:min(int64(len(c.data)), max(w.size-c.offset, 0))]
		w.verify(c)
		n := len(c.data)
		if w.out != nil && n > 0 {
			w.busy.Store(true)
			n, w.err = w.out.WriteAt(c.data, c.offset)
			w.busy.Store(false)
		}
		w.writes.Add(1)
		_ = w.saved.add(c.offset, c.offset+int64(n)) // the spool took the same ranges in the same order
		if w.err != nil {
			return
		}
		s.recycle(c)
	}
}

func (w *writer) pattern() pattern.Width {
	if len(w.patterns) == 0 {
		return 0
	}
	return w.patterns[0]
}

// recognise keeps the pattern that a chunk follows furthest.
func (w *writer) recognise(c chunk) {
	reach := func(p pattern.Width) uint { return uint(p.FirstMismatch(c.data, uint64(c.offset))) } // none is the greatest
	w.patterns = []pattern.Width{slices.MaxFunc(w.patterns, func(a, b pattern.Width) int { return cmp.Compare(reach(a), reach(b)) })}
}

func (w *writer) verify(c chunk) {
	if len(w.patterns) > 1 {
		w.recognise(c)
	}
	if w.pattern() == 0 || w.mismatch != nil && w.mismatch.Offset <= c.offset {
		return
	}
	at := w.pattern().FirstMismatch(c.data, uint64(c.offset))
	if at < 0 || w.mismatch != nil && w.mismatch.Offset <= c.offset+int64(at) {
		return
	}
	var want [1]byte
	w.pattern().Fill(want[:], uint64(c.offset)+uint64(at))
	w.mismatch = &MismatchError{Offset: c.offset + int64(at), Got: c.data[at], Want: want[0], Pattern: w.pattern()}
	for _, other := range []pattern.Width{pattern.Counting, pattern.Bits64, pattern.Bits512} {
		if other.FirstMismatch(c.data, uint64(c.offset)) < 0 {
			w.mismatch.Fits = other
		}
	}
}

// MismatchError is the first byte that differs from the pattern.
type MismatchError struct {
	Offset    int64
	Got, Want byte
	Pattern   pattern.Width
	// Fits is the other pattern if the data around the byte matches that, or else zero.
	Fits pattern.Width
}

func (e *MismatchError) Error() string {
	text := fmt.Sprintf("verification failed: the first wrong offset is %d, which holds 0x%02x where the %s pattern has 0x%02x",
		e.Offset, e.Got, e.Pattern.Name(), e.Want)
	if e.Fits == pattern.Counting {
		text += " (the data fits --pattern counting)"
	} else if e.Fits != 0 {
		text += fmt.Sprintf(" (the data fits --pattern %d)", e.Fits)
	}
	return text
}
