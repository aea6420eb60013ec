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
	ErrNotReady    = errors.New("the queue pair's state does not take this request yet: connect it first")
	ErrSharedQueue = errors.New("the queue pair uses a shared receive queue: post there")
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
	device   *Device
	pd       *Domain
	config   QPConfig
	sends    *queue.SendQueue
	receives *queue.ReceiveQueue // nil with an SRQ
	slot     uint16

	endpoint *nic.Endpoint // the loop's; nil once closed
}

func (c *QPConfig) check(d *Device) error {
	switch {
	case c.Transport != bth.RC && c.Transport != bth.UC && c.Transport != bth.UD:
		return fmt.Errorf("%v is not supported: use RC, UC or UD", c.Transport)
	case c.SendCQ == nil:
		return errors.New("a queue pair needs a completion queue")
	case c.SendCQ.device != d, c.ReceiveCQ.device != d, c.SRQ != nil && c.SRQ.pd.device != d:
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
	if err := config.check(d); err != nil {
		return nil, err
	}
	q := &QP{device: d, pd: pd, config: config, sends: queue.NewSendQueue(config.SendDepth, config.Segments, config.Inline)}
	var receives *qp.Receives
	if config.SRQ != nil {
		receives = &config.SRQ.receives
	} else {
		q.receives = queue.NewReceiveQueue(config.ReceiveDepth, config.Segments)
		receives = &qp.Receives{Queue: q.receives, Domain: &pd.domain}
	}
	err := pd.do(func() (err error) {
		if config.SendCQ.closed || config.ReceiveCQ.closed || config.SRQ != nil && config.SRQ.closed {
			return ErrClosed
		}
		q.endpoint, err = d.nic.Add(qp.Config{
			Number: config.Number, Transport: config.Transport, Domain: &pd.domain, SignalAll: config.SignalAll,
			Sends: q.sends, Receives: receives, SendCQ: config.SendCQ.cq, ReceiveCQ: config.ReceiveCQ.cq,
			AdoptMTU: config.AdoptMTU,
		})
		if err != nil {
			return err
		}
		q.endpoint.Pacer.SetLimit(d.config.RateLimit)
		q.config.Number, q.slot = q.endpoint.Number, q.endpoint.Slot()
		q.countUse(+1)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return q, nil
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
	return q.do(func(e *nic.Endpoint) error {
		q.endpoint = nil
		q.countUse(-1)
		return q.device.nic.Remove(e)
	})
}

// Number returns the QPN.
func (q *QP) Number() bth.QPN { return q.config.Number }

// State returns the present state. It is no control verb, so a driver may call it.
func (q *QP) State() queue.State { return q.sends.State() }

// Err returns why the queue pair is in ERR or SQE, or nil.
func (q *QP) Err() error { return q.do(func(e *nic.Endpoint) error { return e.Failure() }) }

// PostSend adds a request. Its memory must stay as it is until this request or a later one completes.
func (q *QP) PostSend(request *queue.Send, segments ...queue.Segment) error {
	if q.State() < queue.ReadyToSend {
		return ErrNotReady
	}
	return q.ring(q.sends.Post(request, segments))
}

// PostInline adds a SEND or WRITE and copies its data, which need not be registered.
func (q *QP) PostInline(request *queue.Send, data []byte) error {
	if q.State() < queue.ReadyToSend {
		return ErrNotReady
	}
	return q.ring(q.sends.PostInline(request, data))
}

// PostRecv adds a buffer.
func (q *QP) PostRecv(id uint64, segments ...queue.Segment) error {
	switch {
	case q.receives == nil:
		return ErrSharedQueue
	case q.State() == queue.Reset:
		return ErrNotReady
	}
	err := q.receives.Post(id, segments)
	if q.State() == queue.Error { // only a flush needs the engine's attention
		return q.ring(err)
	}
	return err
}

func (q *QP) ring(postErr error) error {
	if postErr == nil && q.device.nic.Doorbell.Ring(q.slot) {
		q.device.wake()
	}
	return postErr
}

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
