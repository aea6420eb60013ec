package rdma

import (
	"context"
	"sync/atomic"

	"github.com/roced/roced/internal/queue"
)

// Poller is the consumer's side of a completion queue, in the engine's process or another.
type Poller struct {
	Ring *queue.CompletionQueue

	events     chan struct{}
	overflowed atomic.Bool
	stopped    <-chan struct{}
}

// NewPoller makes a poller whose waits end when stopped is closed.
func NewPoller(ring *queue.CompletionQueue, stopped <-chan struct{}) *Poller {
	return &Poller{Ring: ring, events: make(chan struct{}, 1), stopped: stopped}
}

// Notify passes on the engine's event.
func (p *Poller) Notify(overflowed bool) {
	if overflowed {
		p.overflowed.Store(true)
	}
	Offer(p.events, struct{}{})
}

// Place returns where the queue's ring is.
func (p *Poller) Place() queue.Place { return p.Ring.Place() }

// Depth returns how many completions the queue holds.
func (p *Poller) Depth() int { return p.Ring.Depth() }

// Poll moves the oldest completions to into, and returns how many. It never blocks.
func (p *Poller) Poll(into []queue.Completion) int { return p.Ring.Poll(into) }

// Arm asks for one signal on Notified. Poll once more afterwards: earlier completions raise nothing.
func (p *Poller) Arm(interest queue.Interest) { p.Ring.Arm(interest) }

// Notified signals what the queue was armed for, or its overflow. Signals merge.
func (p *Poller) Notified() <-chan struct{} { return p.events }

// Wait is Poll that sleeps until there is a completion.
func (p *Poller) Wait(ctx context.Context, into []queue.Completion) (int, error) {
	for {
		if n := p.Poll(into); n > 0 {
			return n, nil
		}
		p.Arm(queue.NextCompletion)
		overflowed := p.overflowed.Load()
		if n := p.Poll(into); n > 0 {
			return n, nil
		}
		if overflowed {
			return 0, ErrCQOverflow
		}
		select {
		case <-p.events:
		case <-p.stopped:
			return 0, ErrClosed
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}
