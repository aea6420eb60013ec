package device

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
)

// CQ is a completion queue.
type CQ struct {
	device     *Device
	number     uint32
	ring       *queue.CompletionQueue
	events     chan struct{}
	overflowed atomic.Bool

	// The loop's.
	cq     *qp.CQ
	users  int
	closed bool
}

func inRange(what string, value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("%s is %d; it must be from %d to %d", what, value, least, most)
	}
	return nil
}

// CreateCQ makes a completion queue of at least the given depth. Overflowing it fails its queue pairs.
func (d *Device) CreateCQ(depth int) (*CQ, error) {
	if err := inRange("the completion queue's depth", depth, 1, queue.MaxCompletions); err != nil {
		return nil, err
	}
	cq := &CQ{device: d, ring: queue.NewCompletionQueue(depth), events: make(chan struct{}, 1)}
	return cq, d.do(func() error {
		d.numbers++
		cq.number, cq.cq = d.numbers, d.nic.Engine.NewCQ(d.numbers, cq.ring, cq.notify)
		return nil
	})
}

func (cq *CQ) notify(overflowed bool) {
	if overflowed {
		cq.overflowed.Store(true)
	}
	select {
	case cq.events <- struct{}{}:
	default:
	}
}

// Number names the queue in events.
func (cq *CQ) Number() uint32 { return cq.number }

// Depth returns how many completions the queue holds.
func (cq *CQ) Depth() int { return cq.ring.Depth() }

// Poll moves the oldest completions to into, and returns how many. It never blocks.
func (cq *CQ) Poll(into []queue.Completion) int { return cq.ring.Poll(into) }

// Arm asks for one signal on Notified. Poll once more afterwards: earlier completions raise nothing.
func (cq *CQ) Arm(interest queue.Interest) { cq.ring.Arm(interest) }

// Notified signals what the queue was armed for, or its overflow. Signals merge.
func (cq *CQ) Notified() <-chan struct{} { return cq.events }

// Wait is Poll that sleeps until there is a completion.
func (cq *CQ) Wait(ctx context.Context, into []queue.Completion) (int, error) {
	for {
		if n := cq.Poll(into); n > 0 {
			return n, nil
		}
		cq.Arm(queue.NextCompletion)
		overflowed := cq.overflowed.Load()
		if n := cq.Poll(into); n > 0 {
			return n, nil
		}
		if overflowed {
			return 0, qp.ErrCQOverflow
		}
		select {
		case <-cq.events:
		case <-cq.device.stopped:
			return 0, ErrClosed
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}

// Moderate delays each signal until count completions have gathered, or for the period at most. A count
// below 2 or a period of zero turns moderation off.
func (cq *CQ) Moderate(count int, period time.Duration) error {
	return cq.do(func() error { cq.cq.Moderate(count, period); return nil })
}

// Resize changes the depth and keeps the completions. Nobody may poll meanwhile.
func (cq *CQ) Resize(depth int) error {
	if err := inRange("the completion queue's depth", depth, 1, queue.MaxCompletions); err != nil {
		return err
	}
	return cq.do(func() error {
		resized := cq.ring.Resized(depth)
		if resized == nil {
			return fmt.Errorf("the queue holds %d completions, more than a depth of %d: poll first", cq.ring.Len(), depth)
		}
		cq.ring, cq.cq.Queue = resized, resized
		return nil
	})
}

// Close ends a queue that no queue pair uses.
func (cq *CQ) Close() error {
	return cq.do(func() error {
		if cq.users > 0 {
			return ErrInUse
		}
		cq.closed = true
		cq.cq.Close()
		return nil
	})
}

func (cq *CQ) do(f func() error) error {
	return cq.device.do(func() error {
		if cq.closed {
			return ErrClosed
		}
		return f()
	})
}
