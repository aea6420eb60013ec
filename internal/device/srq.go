package device

import (
	"errors"

	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// SRQ is a receive queue that many queue pairs share.
type SRQ struct {
	pd *Domain

	// The loop's, but for the ring and the number.
	receives qp.Receives
	users    int
	closed   bool
}

// CreateSRQ makes a shared receive queue of at least the given depth.
func (pd *Domain) CreateSRQ(depth, segments int) (rdma.SRQ, error) {
	if err := errors.Join(
		inRange("the shared receive queue's depth", depth, 1, queue.MaxDepth),
		inRange("the number of segments", segments, 0, queue.MaxSegments),
	); err != nil {
		return nil, err
	}
	place, err := pd.tenant.rings.Take(queue.ReceiveShape(depth, segments))
	if err != nil {
		return nil, err
	}
	s := &SRQ{pd: pd, receives: qp.Receives{Queue: queue.ReceiveQueueAt(place), Domain: &pd.domain}}
	if err := pd.do(func() error {
		pd.domain.Users++
		s.receives.Shared = pd.tenant.nameQueue()
		return nil
	}); err != nil {
		pd.tenant.rings.Give(place)
		return nil, err
	}
	return s, nil
}

// Place returns where the queue's ring is.
func (s *SRQ) Place() queue.Place { return s.receives.Queue.Place() }

// Limit returns the limit, which is zero again after its event.
func (s *SRQ) Limit() (limit int, err error) {
	err = s.pd.do(func() error { limit = s.receives.Limit; return nil })
	return limit, err
}

// Number names the queue in events.
func (s *SRQ) Number() uint32 { return s.receives.Shared }

// PostRecv adds a buffer.
func (s *SRQ) PostRecv(id uint64, segments ...queue.Segment) error {
	return s.receives.Queue.Post(id, segments)
}

// SetLimit asks for one event when fewer buffers than the limit remain.
func (s *SRQ) SetLimit(limit int) error {
	if err := inRange("the limit", limit, 0, s.receives.Queue.Depth()); err != nil {
		return err
	}
	return s.pd.do(func() error { s.receives.Limit = limit; return nil })
}

// Close ends a queue that no queue pair uses.
func (s *SRQ) Close() error {
	err := s.pd.device.doUnless(&s.closed, func() error {
		if s.users > 0 {
			return rdma.ErrInUse
		}
		s.closed = true
		s.pd.domain.Users--
		delete(s.pd.device.owners, subject{number: s.Number()})
		return nil
	})
	if err == nil {
		s.pd.tenant.rings.Give(s.Place())
	}
	return err
}
