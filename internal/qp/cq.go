package qp

import (
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// CQ is the engine's side of a completion queue.
type CQ struct {
	Queue *queue.CompletionQueue
	// Pushed, if set, is called after each completion.
	Pushed func()
	// Clock stamps each completion. It is set only if the queue has timestamps.
	Clock func() queue.Timestamp

	engine     *Engine
	number     uint32
	notify     func(overflowed bool)
	overflowed bool
	// held are a failure whose buffer is still being written, and the completions after it.
	held []heldCompletion

	// Moderation holds an event back until count completions have gathered or the period has passed.
	count    int
	period   time.Duration
	gathered int
	timer    clock.Timer
	timing   bool
}

type heldCompletion struct {
	queue.Completion
	solicited bool
}

// NewCQ makes a completion queue that calls notify for each event it was armed for, and on overflow.
func (e *Engine) NewCQ(number uint32, ring *queue.CompletionQueue, notify func(overflowed bool)) *CQ {
	cq := &CQ{Queue: ring, engine: e, number: number, notify: notify}
	cq.timer.Fire = cq.tick
	return cq
}

// Moderate delays each event until count completions have gathered, or for the period at most. A count
// below 2 or a period of zero turns moderation off.
func (cq *CQ) Moderate(count int, period time.Duration) {
	cq.count, cq.period = count, period
	if cq.gathered > 0 {
		cq.raise()
	}
}

// Close cancels a delayed event.
func (cq *CQ) Close() {
	cq.engine.Timers.Stop(&cq.timer)
	cq.held = nil
}

func (cq *CQ) push(c *queue.Completion, solicited bool) bool {
	cq.engine.Keys.Flush() // a completion gives its buffer back
	if cq.overflowed {
		return false
	}
	holds := len(cq.held) > 0 || c.Status != queue.Success && cq.engine.Keys.IsLanding(c.QPN)
	if holds && len(cq.held) < cq.Queue.Depth() {
		if len(cq.held) == 0 {
			cq.engine.holding = append(cq.engine.holding, cq)
		}
		cq.held = append(cq.held, heldCompletion{*c, solicited})
		return true
	}
	if holds || !cq.publish(c) {
		cq.overflowed = true
		cq.engine.Counters.CQOverflow++
		cq.engine.Report(rdma.Event{Kind: rdma.CQError, Number: cq.number, Err: rdma.ErrCQOverflow})
		cq.notify(true)
		return false
	}
	if cq.Pushed != nil {
		cq.Pushed()
	}
	armed := cq.Queue.Armed()
	if armed == queue.NextCompletion || armed == queue.NextSolicited && (solicited || c.Status != queue.Success) {
		cq.gathered++
		switch {
		case cq.gathered >= cq.count || cq.period <= 0:
			cq.raise()
		case cq.gathered == 1:
			cq.engine.Timers.FireBy(&cq.timer, 0) // to learn the time, which completing does not carry
		}
	}
	return true
}

func (cq *CQ) publish(c *queue.Completion) bool {
	if cq.Clock != nil {
		return cq.Queue.PushAt(c, cq.Clock())
	}
	return cq.Queue.Push(c)
}

func (cq *CQ) tick(now clock.Instant) {
	if cq.timing {
		cq.raise()
		return
	}
	cq.timing = true
	cq.engine.Timers.FireBy(&cq.timer, now.Add(cq.period))
}

func (cq *CQ) raise() {
	cq.gathered, cq.timing = 0, false
	cq.engine.Timers.Stop(&cq.timer)
	cq.Queue.Disarm()
	cq.notify(false)
}

// checkCQs runs at the end of each entry point, since failing in mid-completion would recurse.
func (q *QP) checkCQs() {
	if q.lostCQ && q.state != queue.Error {
		q.Fail(rdma.ErrCQOverflow)
	}
}
