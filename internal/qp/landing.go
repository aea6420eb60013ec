package qp

import (
	"errors"

	"github.com/roced/roced/internal/mr"
)

// lastWrite remembers that the end of a message, or an atomic, was refused although its bytes were on their way. The
// program may have seen and changed them by the time that the packet comes again, so they must not land twice.
type lastWrite struct{ landing *mr.Landing }

func (l *lastWrite) begun() bool { return l.landing != nil }

// note passes on the result of a write.
func (l *lastWrite) note(err error) error {
	if err != nil {
		l.landing, _ = errors.AsType[*mr.Landing](err)
	}
	return err
}

// result stands in for the repeated write.
func (l *lastWrite) result() (old uint64, err error) {
	landing := l.landing
	if !landing.Ended {
		return 0, mr.ErrNotReady
	}
	l.landing = nil
	return landing.Old, landing.Err
}

// Resume follows the end of a landing. It gives out the completions that waited for one.
func (e *Engine) Resume() {
	e.Keys.Settle()
	holding := e.holding
	e.holding = nil
	for _, cq := range holding {
		held := cq.held
		cq.held = nil
		for i := range held {
			cq.push(&held[i].Completion, held[i].solicited)
		}
	}
}
