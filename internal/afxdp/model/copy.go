package model

import (
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/afxdp"
)

// copyOut sends in copy mode, all within the call.
func (s *socket) copyOut() unix.Errno {
	frame := s.port.world.newFrame()
	budget := s.driver().SendBudget
	for s.taken != s.TX.Producer.Load() {
		if budget <= 0 && len(frame) == 0 {
			if !s.driver().PublishesLate {
				s.TX.Consumer.Store(s.taken)
			}
			s.port.world.spare = append(s.port.world.spare, frame)
			return unix.EAGAIN
		}
		budget--
		part := s.takeDescriptor()
		frame = append(frame, s.UMEM[part.Addr:][:part.Len]...)
		s.complete(part.Addr)
		if part.Options&unix.XDP_PKT_CONTD != 0 {
			continue
		}
		if !s.port.carrier {
			s.TX.Consumer.Store(s.taken)
			return unix.EBUSY // says that this one frame was dropped
		}
		s.port.peer.carry(frame)
		frame = s.port.world.newFrame()
	}
	s.port.world.spare = append(s.port.world.spare, frame)
	s.TX.Consumer.Store(s.taken)
	return 0
}

// copyIn receives in copy mode, where chunks are used in the fill ring's order.
func (s *socket) copyIn(frame []byte) {
	s.port.steered[s.queue].Redirected++
	chunks := (len(frame) + afxdp.ChunkRoom - 1) / afxdp.ChunkRoom
	switch {
	case s.driver().RedirectsNowhere:
	case chunks > 1 && !s.multiBuffer:
		s.stats.Rx_dropped++
	case s.fillable() < chunks:
		s.stats.Rx_dropped++
		s.stats.Rx_fill_ring_empty_descs++
	default:
		for len(frame) > 0 {
			chunk := s.takeChunk()
			length := s.write(chunk, frame)
			frame = frame[length:]
			s.deliver(chunk, length, len(frame) > 0)
		}
	}
}
