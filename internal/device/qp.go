package device

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
)

// Errors from making and posting.
var (
	ErrQPNTaken    = nic.ErrQPNTaken
	ErrNotReady    = queue.ErrNotReady
	ErrSharedQueue = queue.ErrSharedQueue
)

// QPConfig shapes a queue pair. Depths are rounded up to a power of two.
type QPConfig struct {
	Transport bth.Transport // the zero value is RC
	// Number is the QPN to take. Zero draws a random one.
	Number    bth.QPN
	SendCQ    *CQ
	ReceiveCQ *CQ // nil is SendCQ
	SRQ       *SRQ

	SendDepth    int
	ReceiveDepth int
	Segments     int // in a request; at least one
	Inline       int // bytes
	// SignalAll completes every send request, as if each had queue.Signaled.
	SignalAll bool
	// AdoptMTU lowers the path MTU to what the peer's first long message shows, instead of refusing that
	// message. It is for a queue pair that sends no requests.
	AdoptMTU bool
}

// QP is a queue pair.
type QP struct {
	queue.Pair
	device *Device
	pd     *Domain
	config QPConfig

	endpoint *nic.Endpoint // the loop's; nil once closed
}

func (c *QPConfig) check(t *Tenant) error {
	switch {
	case c.Transport != bth.RC && c.Transport != bth.UC && c.Transport != bth.UD:
		return fmt.Errorf("%v is not supported: use RC, UC or UD", c.Transport)
	case c.SendCQ == nil:
		return errors.New("a queue pair needs a completion queue")
	case c.SendCQ.tenant != t, c.ReceiveCQ.tenant != t, c.SRQ != nil && c.SRQ.pd.tenant != t:
		return errors.New("the queue pair's queues belong to another device")
	}
	return errors.Join(
		inRange("the send queue's depth", c.SendDepth, 0, queue.MaxDepth),
		inRange("the receive queue's depth", c.ReceiveDepth, 0, queue.MaxDepth),
		inRange("the number of segments", c.Segments, 0, queue.MaxSegments),
		inRange("the inline size", c.Inline, 0, queue.MaxInline),
	)
}

// CreateQP makes a queue pair in RESET.
func (pd *Domain) CreateQP(config QPConfig) (*QP, error) {
	d := pd.device
	if config.ReceiveCQ == nil {
		config.ReceiveCQ = config.SendCQ
	}
	if err := config.check(pd.tenant); err != nil {
		return nil, err
	}
	q := &QP{device: d, pd: pd, config: config}
	if err := q.takeRings(); err != nil {
		return nil, err
	}
	receives := &qp.Receives{Queue: q.Receives, Domain: &pd.domain}
	if config.SRQ != nil {
		receives = &config.SRQ.receives
	}
	err := pd.do(func() (err error) {
		if config.SendCQ.closed || config.ReceiveCQ.closed || config.SRQ != nil && config.SRQ.closed {
			return ErrClosed
		}
		q.endpoint, err = d.nic.Add(qp.Config{
			Number: config.Number, Transport: config.Transport, Domain: &pd.domain, SignalAll: config.SignalAll,
			Sends: q.Sends, Receives: receives, SendCQ: config.SendCQ.cq, ReceiveCQ: config.ReceiveCQ.cq,
			AdoptMTU: config.AdoptMTU,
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
	return q, nil
}

func (q *QP) subject() subject { return subject{isQP: true, number: uint32(q.Number())} }

func (q *QP) takeRings() error {
	t, c := q.pd.tenant, &q.config
	place, err := t.rings.Take(queue.SendShape(c.SendDepth, c.Segments, c.Inline))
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

func (q *QP) giveRings() {
	q.pd.tenant.rings.Give(q.Sends.Place())
	if q.Receives != nil {
		q.pd.tenant.rings.Give(q.Receives.Place())
	}
}

func (q *QP) countUse(change int) {
	q.pd.domain.Users += change
	q.config.SendCQ.users += change
	q.config.ReceiveCQ.users += change
	if q.config.SRQ != nil {
		q.config.SRQ.users += change
	}
}

func (q *QP) do(f func(e *nic.Endpoint) error) error {
	return q.device.do(func() error {
		if q.endpoint == nil {
			return ErrClosed
		}
		return f(q.endpoint)
	})
}

// Close ends the queue pair at once, without completions.
func (q *QP) Close() error {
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

// Transport returns the queue pair's transport.
func (q *QP) Transport() bth.Transport { return q.config.Transport }

// Number returns the QPN.
func (q *QP) Number() bth.QPN { return q.config.Number }

// Err returns why the queue pair is in ERR or SQE, or nil.
func (q *QP) Err() error { return q.do(func(e *nic.Endpoint) error { return e.Failure() }) }

// SetRateLimit caps what the queue pair sends, headers included, in bits a second. Zero is no limit.
func (q *QP) SetRateLimit(limit float64) error {
	if limit != 0 && !(limit >= MinRateLimit) { // refuses NaN too
		return fmt.Errorf("the rate limit is %g bit/s; the least is %d", limit, MinRateLimit)
	}
	return q.do(func(e *nic.Endpoint) error { e.Pacer.SetLimit(limit); return nil })
}

// MinRateLimit is the lowest rate limit, in bits a second.
const MinRateLimit = 1000

// Join makes a UD queue pair receive a multicast group's datagrams.
func (q *QP) Join(group netip.Addr) error {
	return q.do(func(e *nic.Endpoint) error { return q.device.nic.Join(e, group.Unmap()) })
}

// Leave undoes Join.
func (q *QP) Leave(group netip.Addr) error {
	return q.do(func(e *nic.Endpoint) error { return q.device.nic.Leave(e, group.Unmap()) })
}

// RateLimit returns the cap on queue pairs that set no limit of their own, or zero.
func (d *Device) RateLimit() float64 { return d.config.RateLimit }
