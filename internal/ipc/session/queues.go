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
		cq.channel.users.Add(-1)
	}
	return err
}

// count keeps a client's number from wrapping; the device checks its range.
func count(value uint64) int { return int(min(value, math.MaxInt32)) }

func (s *Session) createCQ(r protocol.CreateCQ) (reply protocol.Queue, err error) {
	if err := s.roomFor(protocol.KindCQ); err != nil {
		return reply, err
	}
	cq := &completionQueue{}
	switch r.Channel {
	case protocol.NoChannel:
	case protocol.EventChannel:
		cq.channel = s.events
	default:
		cq.channel, err = find[*Channel](s, protocol.KindChannel, r.Channel)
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
	s.offerPayloads()
	create := s.tenant.CreateCQ
	if r.Timestamps {
		create = s.tenant.CreateTimestampedCQ
	}
	if cq.CQ, err = create(int(r.Depth), notify); err != nil {
		return reply, err
	}
	if cq.channel != nil {
		cq.channel.users.Add(1)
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

func (s *Session) resizeCQ(cq *completionQueue, r protocol.Setting) (protocol.Queue, error) {
	err := cq.Resize(count(r.Value))
	return protocol.Queue{Number: r.Number, Ring: s.rings.describe(cq.Place())}, err
}

func (s *Session) moderateCQ(cq *completionQueue, r protocol.Moderation) (None, error) {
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

func (s *Session) setSRQLimit(srq *device.SRQ, r protocol.Setting) (None, error) {
	return None{}, srq.SetLimit(count(r.Value))
}

func (s *Session) srqLimit(srq *device.SRQ, r protocol.Object) (protocol.Setting, error) {
	limit, err := srq.Limit()
	return protocol.Setting{Number: r.Number, Value: uint64(limit)}, err
}
