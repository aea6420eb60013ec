package device

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// CQ is a completion queue.
type CQ struct {
	*rdma.Poller
	tenant *Tenant
	number uint32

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
func (d *Device) CreateCQ(depth int) (rdma.CQ, error) {
	cq, err := d.own.CreateCQ(depth, nil)
	if err != nil {
		return nil, err
	}
	return cq, nil
}

// CreateCQ makes a completion queue. A notify that is not nil takes the place of Notified: it runs on the
// loop, and must not block.
func (t *Tenant) CreateCQ(depth int, notify func(number uint32)) (*CQ, error) {
	return t.createCQ(depth, false, notify)
}

// CreateTimestampedCQ is CreateCQ for a queue whose completions say when they were made.
func (t *Tenant) CreateTimestampedCQ(depth int, notify func(number uint32)) (*CQ, error) {
	return t.createCQ(depth, true, notify)
}

// timestamp reads the clocks that a client reads too. Package time hides the monotonic one's value.
func timestamp() queue.Timestamp {
	var monotonic unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &monotonic) // every kernel has this clock
	return queue.Timestamp{Monotonic: uint64(monotonic.Nano()), WallClock: uint64(time.Now().UnixNano())}
}

func (t *Tenant) createCQ(depth int, timestamps bool, notify func(number uint32)) (*CQ, error) {
	d := t.device
	ring, err := t.completionQueue(depth, t.Payloads, timestamps)
	if err != nil {
		return nil, err
	}
	cq := &CQ{Poller: rdma.NewPoller(ring, d.stopped), tenant: t}
	signal := cq.Notify
	if notify != nil {
		signal = func(bool) { notify(cq.number) }
	}
	return cq, d.do(func() error {
		cq.number = t.nameQueue()
		cq.cq = d.nic.Engine.NewCQ(cq.number, ring, signal)
		cq.cq.Pushed = t.endNaps
		if timestamps {
			cq.cq.Clock = timestamp
		}
		return nil
	})
}

func (t *Tenant) completionQueue(depth int, payloads, timestamps bool) (*queue.CompletionQueue, error) {
	if err := inRange("the completion queue's depth", depth, 1, queue.MaxCompletions); err != nil {
		return nil, err
	}
	place, err := t.rings.Take(queue.CompletionShape(depth).WithPayloads(payloads).WithTimestamps(timestamps))
	if err != nil {
		return nil, err
	}
	return queue.CompletionQueueAt(place), nil
}

// Number names the queue in events.
func (cq *CQ) Number() uint32 { return cq.number }

// Moderate delays each signal until count completions have gathered, or for the period at most. A count
// below 2 or a period of zero turns moderation off.
func (cq *CQ) Moderate(count int, period time.Duration) error {
	return cq.do(func() error { cq.cq.Moderate(count, period); return nil })
}

// Resize changes the depth and keeps the completions. Nobody may poll meanwhile.
func (cq *CQ) Resize(depth int) error {
	spare, err := cq.tenant.completionQueue(depth, cq.Ring.HasPayloads(), cq.Ring.HasTimestamps())
	if err != nil {
		return err
	}
	err = cq.do(func() error {
		if !cq.Ring.CopyTo(spare, depth) {
			return fmt.Errorf("the queue holds %d completions, more than a depth of %d: poll first", cq.Ring.Len(), depth)
		}
		cq.cq.Queue, cq.Ring, spare = spare, spare, cq.Ring
		return nil
	})
	cq.tenant.rings.Give(spare.Place())
	return err
}

// Close ends a queue that no queue pair uses.
func (cq *CQ) Close() error {
	err := cq.do(func() error {
		if cq.users > 0 {
			return rdma.ErrInUse
		}
		cq.closed = true
		cq.cq.Close()
		delete(cq.tenant.device.owners, subject{number: cq.number})
		return nil
	})
	if err == nil {
		cq.tenant.rings.Give(cq.Ring.Place())
	}
	return err
}

func (cq *CQ) do(f func() error) error { return cq.tenant.device.doUnless(&cq.closed, f) }
