package session

import (
	"errors"
	"math"
	"time"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/rdma"
)

// completionQueue is a device's with the channel that it holds open.
type completionQueue struct {
	*device.CQ
	channel *Channel
}

func (cq *completionQueue) Close() error {
	err := cq.CQ.Close()
	if !errors.Is(err, rdma.ErrInUse) && cq.channel != nil {
		cq.channel.users--
	}
	return err
}

// count keeps a client's number from wrapping; the device checks its range.
func count(value uint64) int { return int(min(value, math.MaxInt32)) }

func (s *Session) createCQ(r protocol.CreateCQ) (reply protocol.Queue, err error) {
	cq := &completionQueue{}
	switch err = s.roomFor(protocol.KindCQ); {
	case err != nil, r.Channel == protocol.NoChannel:
	case r.Channel == protocol.EventChannel:
		cq.channel = s.events
	default:
		cq.channel, err = s.Channel(r.Channel)
	}
	if err != nil {
		return reply, err
	}
	var notify func(uint32)
	if cq.channel != nil {
		var event []byte
		notify = func(number uint32) {
			if event == nil {
				event = protocol.Encode(protocol.Event{Kind: protocol.EventCompletion, Number: number})
			}
			cq.channel.Send(event)
		}
	}
	if cq.CQ, err = s.tenant.CreateCQ(int(r.Depth), notify); err != nil {
		return reply, err
	}
	if cq.channel != nil {
		cq.channel.users++
	}
	s.keep(protocol.KindCQ, cq.Number(), cq)
	return protocol.Queue{Number: cq.Number(), Ring: s.rings.describe(cq.Place())}, nil
}

func (s *Session) cq(number uint32) (*device.CQ, error) {
	cq, err := find[*completionQueue](s, protocol.KindCQ, number)
	if err != nil {
		return nil, err
	}
	return cq.CQ, nil
}

func (s *Session) resizeCQ(r protocol.Setting) (protocol.Queue, error) {
	cq, err := s.cq(r.Number)
	if err != nil {
		return protocol.Queue{}, err
	}
	err = cq.Resize(count(r.Value))
	return protocol.Queue{Number: r.Number, Ring: s.rings.describe(cq.Place())}, err
}

func (s *Session) moderateCQ(r protocol.Moderation) (None, error) {
	cq, err := s.cq(r.Number)
	if err != nil {
		return None{}, err
	}
	return None{}, cq.Moderate(int(r.Count), min(time.Duration(r.Nanoseconds), time.Hour))
}

func (s *Session) createSRQ(r protocol.CreateSRQ) (reply protocol.Queue, err error) {
	pd, err := s.domainWithRoom(r.Domain, protocol.KindSRQ)
	if err != nil {
		return reply, err
	}
	srq, err := pd.CreateSRQ(int(r.Depth), int(r.Segments))
	if err != nil {
		return reply, err
	}
	s.keep(protocol.KindSRQ, srq.Number(), srq)
	return protocol.Queue{Number: srq.Number(), Ring: s.rings.describe(srq.(*device.SRQ).Place())}, nil
}

func (s *Session) setSRQLimit(r protocol.Setting) (None, error) {
	srq, err := find[*device.SRQ](s, protocol.KindSRQ, r.Number)
	if err != nil {
		return None{}, err
	}
	return None{}, srq.SetLimit(count(r.Value))
}

func (s *Session) srqLimit(r protocol.Object) (protocol.Setting, error) {
	srq, err := find[*device.SRQ](s, protocol.KindSRQ, r.Number)
	if err != nil {
		return protocol.Setting{}, err
	}
	limit, err := srq.Limit()
	return protocol.Setting{Number: r.Number, Value: uint64(limit)}, err
}
