package device

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

type queuePair struct {
	queue.Pair
	device *Device
	pd     *Domain
	config rdma.QPConfig

	sendCQ, receiveCQ *CQ
	srq               *SRQ

	endpoint *nic.Endpoint // the loop's; nil once closed
}

// findQueues takes the queues that the configuration names, which must be the tenant's own.
func (q *queuePair) findQueues() error {
	c, t := &q.config, q.pd.tenant
	if c.SendCQ == nil {
		return errors.New("a queue pair needs a completion queue")
	}
	q.sendCQ, _ = c.SendCQ.(*CQ)
	q.receiveCQ, _ = cmp.Or(c.ReceiveCQ, c.SendCQ).(*CQ)
	q.srq, _ = c.SRQ.(*SRQ)
	switch {
	case q.sendCQ == nil || q.sendCQ.tenant != t,
		q.receiveCQ == nil || q.receiveCQ.tenant != t,
		c.SRQ != nil && (q.srq == nil || q.srq.pd.tenant != t):
		return rdma.ErrForeignQueue
	}
	return nil
}

func checkShape(c *rdma.QPConfig) error {
	if c.Transport != bth.RC && c.Transport != bth.UC && c.Transport != bth.UD {
		return fmt.Errorf("%v is not supported: use RC, UC or UD", c.Transport)
	}
	return errors.Join(
		inRange("the send queue's depth", c.SendDepth, 0, queue.MaxDepth),
		inRange("the receive queue's depth", c.ReceiveDepth, 0, queue.MaxDepth),
		inRange("the number of segments", c.Segments, 0, queue.MaxSegments),
		inRange("the inline size", c.Inline, 0, queue.MaxInline),
	)
}

// CreateQP makes a queue pair in RESET.
func (pd *Domain) CreateQP(config rdma.QPConfig) (*rdma.QP, error) {
	d := pd.device
	config.GoBackN = config.GoBackN || d.config.GoBackN
	q := &queuePair{device: d, pd: pd, config: config}
	if err := errors.Join(checkShape(&config), q.findQueues()); err != nil {
		return nil, err
	}
	if err := q.takeRings(); err != nil {
		return nil, err
	}
	receives := &qp.Receives{Queue: q.Receives, Domain: &pd.domain}
	if q.srq != nil {
		receives = &q.srq.receives
	}
	err := pd.do(func() (err error) {
		if q.sendCQ.closed || q.receiveCQ.closed || q.srq != nil && q.srq.closed {
			return rdma.ErrClosed
		}
		q.endpoint, err = d.nic.Add(qp.Config{
			QPConfig: config, Domain: &pd.domain, Sends: q.Sends, Receives: receives, SendCQ: q.sendCQ.cq, ReceiveCQ: q.receiveCQ.cq,
		}, &pd.tenant.bell)
		if err != nil {
			return err
		}
		q.endpoint.Pacer.SetLimit(d.config.RateLimit)
		q.config.Number, q.Slot = q.endpoint.Number, q.endpoint.Slot()
		d.owners[q.subject()] = pd.tenant
		q.countUse(+1)
		return nil
	})
	if err != nil {
		q.giveRings()
		return nil, err
	}
	return &rdma.QP{Pair: &q.Pair, QPControl: q}, nil
}

func (q *queuePair) subject() subject { return subject{isQP: true, number: uint32(q.Number())} }

func (q *queuePair) takeRings() error {
	t, c := q.pd.tenant, &q.config
	place, err := t.rings.Take(queue.SendShape(c.SendDepth, c.Segments, c.Inline).WithPayloads(t.Payloads))
	if err != nil {
		return err
	}
	q.Pair = queue.Pair{Sends: queue.SendQueueAt(place), Doorbell: t.bell.Doorbell, Wake: q.device.Wake}
	if c.SRQ != nil {
		return nil
	}
	if place, err = t.rings.Take(queue.ReceiveShape(c.ReceiveDepth, c.Segments)); err != nil {
		q.giveRings()
		return err
	}
	q.Receives = queue.ReceiveQueueAt(place)
	return nil
}

func (q *queuePair) giveRings() {
	q.pd.tenant.rings.Give(q.Sends.Place())
	if q.Receives != nil {
		q.pd.tenant.rings.Give(q.Receives.Place())
	}
}

func (q *queuePair) countUse(change int) {
	q.pd.domain.Users += change
	q.sendCQ.users += change
	q.receiveCQ.users += change
	if q.srq != nil {
		q.srq.users += change
	}
}

func (q *queuePair) do(f func(e *nic.Endpoint) error) error {
	return q.device.do(func() error {
		if q.endpoint == nil {
			return rdma.ErrClosed
		}
		return f(q.endpoint)
	})
}

// Close ends the queue pair at once, without completions.
func (q *queuePair) Close() error {
	var leaving error
	if err := q.do(func(e *nic.Endpoint) error {
		q.endpoint = nil
		q.countUse(-1)
		leaving = q.device.nic.Remove(e)
		delete(q.device.owners, q.subject())
		return nil
	}); err != nil {
		return err
	}
	q.giveRings()
	return leaving
}

// Number returns the QPN.
func (q *queuePair) Number() bth.QPN { return q.config.Number }

// Err returns why the queue pair is in ERR or SQE, or nil.
func (q *queuePair) Err() error { return q.do(func(e *nic.Endpoint) error { return e.Failure() }) }

// SetRateLimit caps what the queue pair sends, headers included, in bits a second. Zero is no limit.
func (q *queuePair) SetRateLimit(limit float64) error {
	if limit != 0 && !(limit >= rdma.MinRateLimit) { // refuses NaN too
		return fmt.Errorf("the rate limit is %g bit/s; the least is %d", limit, rdma.MinRateLimit)
	}
	return q.do(func(e *nic.Endpoint) error { e.Pacer.SetLimit(limit); return nil })
}

// Join makes a UD queue pair receive a multicast group's datagrams.
func (q *queuePair) Join(group netip.Addr) error {
	return q.do(func(e *nic.Endpoint) error { return q.device.nic.Join(e, group.Unmap()) })
}

// Leave undoes Join.
func (q *queuePair) Leave(group netip.Addr) error {
	return q.do(func(e *nic.Endpoint) error { return q.device.nic.Leave(e, group.Unmap()) })
}

// RateLimit returns the cap on queue pairs that set no limit of their own, or zero.
func (d *Device) RateLimit() float64 { return d.config.RateLimit }
