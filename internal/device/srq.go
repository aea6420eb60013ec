package device

import (
	"errors"

	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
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
func (pd *Domain) CreateSRQ(depth, segments int) (*SRQ, error) {
	if err := errors.Join(
		inRange("the shared receive queue's depth", depth, 1, queue.MaxDepth),
		inRange("the number of segments", segments, 0, queue.MaxSegments),
	); err != nil {
		return nil, err
	}
	s := &SRQ{pd: pd, receives: qp.Receives{Queue: queue.NewReceiveQueue(depth, segments), Domain: &pd.domain}}
	return s, pd.do(func() error {
		pd.domain.Users++
		pd.device.numbers++
		s.receives.Shared = pd.device.numbers
		return nil
	})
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
	return s.pd.do(func() error {
		switch {
		case s.closed:
			return ErrClosed
		case s.users > 0:
			return ErrInUse
		}
		s.closed = true
		s.pd.domain.Users--
		return nil
	})
}
