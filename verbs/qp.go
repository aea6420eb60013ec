package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// Transport is a queue pair's kind of service.
type Transport uint8

// The transports.
const (
	RC = Transport(bth.RC) // reliable and connected; every operation
	UC = Transport(bth.UC) // unreliable and connected; SEND and WRITE
	UD = Transport(bth.UD) // unreliable datagrams of up to one path MTU; SEND
)

func (t Transport) String() string { return bth.Transport(t).String() }

// DefaultQKey is the Q_Key that rdma_cm gives its datagram services.
const DefaultQKey uint32 = ibcm.DatagramQKey

// QPConfig shapes a queue pair.
type QPConfig struct {
	Transport Transport
	// CQ takes the completions, and ReceiveCQ those of receives if it is set.
	CQ, ReceiveCQ *CQ
	// SRQ takes the place of the queue pair's own receive queue.
	SRQ *SRQ
	// SendDepth and ReceiveDepth are how many requests may be outstanding. Zero is 128.
	SendDepth, ReceiveDepth int
	// Segments is the most in a request. Zero is 1.
	Segments int
	// Inline is the most bytes for [QP.PostInline].
	Inline int
	// QKey is what a datagram must bear to reach a UD queue pair. Zero is DefaultQKey.
	QKey uint32
}

// QP is a queue pair. It takes receives from the start. On UD it sends at once, and otherwise once connected.
type QP struct {
	qp        *rdma.QP
	device    *Device
	transport bth.Transport
	qkey      uint32
}

// NewQP makes a queue pair.
func (pd *Domain) NewQP(config QPConfig) (*QP, error) {
	const defaultDepth = 128
	c := rdma.QPConfig{
		Transport: bth.Transport(config.Transport), Segments: config.Segments, Inline: config.Inline,
		SendDepth: cmp.Or(config.SendDepth, defaultDepth), ReceiveDepth: cmp.Or(config.ReceiveDepth, defaultDepth),
	}
	if config.CQ != nil {
		c.SendCQ = config.CQ.cq
	}
	if config.ReceiveCQ != nil {
		c.ReceiveCQ = config.ReceiveCQ.cq
	}
	if config.SRQ != nil {
		c.SRQ = config.SRQ.srq
	}
	made, err := pd.domain.CreateQP(c)
	if err != nil {
		return nil, err
	}
	q := &QP{made, pd.device, c.Transport, cmp.Or(config.QKey, DefaultQKey)}
	if err := q.prepare(); err != nil {
		return nil, errors.Join(err, made.Close())
	}
	return q, nil
}

func (q *QP) prepare() error {
	if q.transport != bth.UD {
		return ibcm.Prepare(context.Background(), q.qp, q.transport)
	}
	return q.qp.Connect(context.Background(), rdma.Attributes{QKey: q.qkey})
}

// Number returns the QPN.
func (q *QP) Number() uint32 { return uint32(q.qp.Number()) }

// Peer is the other end of a connection that is made by hand.
type Peer struct {
	Addr netip.Addr
	QP   uint32
	// SendPSN is our first PSN, and ReceivePSN the peer's.
	SendPSN, ReceivePSN uint32
	// Source is our address. The zero value is the one that the kernel would use.
	Source netip.Addr
	Options
}

// Connect readies an RC or UC queue pair for a peer whose numbers have come by other means. Nothing is sent, and
// nothing agreed: the two ends must have the same path MTU.
func (q *QP) Connect(ctx context.Context, peer Peer) (err error) {
	if len(peer.Private) > 0 {
		return errors.New("private data needs Dial: Connect sends nothing")
	}
	o, err := peer.resolve(q.transport)
	if err != nil {
		return err
	}
	a := rdma.Defaults()
	a.Address = rdma.Address{Destination: peer.Addr, Source: peer.Source}
	a.RemoteQPN, a.SendPSN, a.ReceivePSN = bth.QPN(peer.QP), bth.PSN(peer.SendPSN), bth.PSN(peer.ReceivePSN)
	a.Address.TrafficClass, a.MTU, a.MaxRdAtomic, a.RNRRetry = o.TrafficClass, o.MTU, o.MaxRdAtomic, o.RNRRetry
	if o.HasAckTimeout {
		a.Timeout = o.AckTimeout
	}
	if err := q.qp.Connect(ctx, a); err != nil {
		return fmt.Errorf("connect to queue pair %#x at %v: %w", peer.QP, peer.Addr, err)
	}
	return nil
}

// Err returns why the queue pair is out of service, or nil.
func (q *QP) Err() error { return q.qp.Err() }

// Flush takes the queue pair out of service: every request completes with [ErrFlushed].
func (q *QP) Flush() error { return q.enter(queue.Error) }

// Reset makes the queue pair as new, and drops its requests without completions. Nobody may post meanwhile.
func (q *QP) Reset() error {
	if err := q.enter(queue.Reset); err != nil {
		return err
	}
	return q.prepare()
}

func (q *QP) enter(state queue.State) error {
	return q.qp.Modify(context.Background(), rdma.Attributes{State: state}, rdma.SetState)
}

// SetRateLimit caps what the queue pair sends, in bits a second. Zero removes the cap.
func (q *QP) SetRateLimit(bitsPerSecond float64) error { return q.qp.SetRateLimit(bitsPerSecond) }

// Close ends the queue pair without completions.
func (q *QP) Close() error { return q.qp.Close() }

// SRQ is a receive queue that queue pairs share.
type SRQ struct{ srq rdma.SRQ }

// NewSRQ makes a shared receive queue for requests of up to the given number of segments.
func (pd *Domain) NewSRQ(depth, segments int) (*SRQ, error) {
	srq, err := pd.domain.CreateSRQ(depth, segments)
	if err != nil {
		return nil, err
	}
	return &SRQ{srq}, nil
}

// Number names the queue in events.
func (s *SRQ) Number() uint32 { return s.srq.Number() }

// PostRecv adds a buffer.
func (s *SRQ) PostRecv(id uint64, segments ...Segment) error {
	return s.srq.PostRecv(id, asRing(segments)...)
}

// SetLimit asks for one [EventSRQLimit] when fewer buffers than this remain.
func (s *SRQ) SetLimit(limit int) error { return s.srq.SetLimit(limit) }

// Close ends a queue that no queue pair uses.
func (s *SRQ) Close() error { return s.srq.Close() }
