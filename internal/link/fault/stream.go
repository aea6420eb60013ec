package fault

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/qp"
)

// MaxRemembered is how many of the latest PSNs have their rounds counted, and how many streams are followed.
const MaxRemembered = 1 << 16

// stream is one direction of a connection's requests, with the responses to them.
type stream struct {
	next           bth.PSN // every request before it has gone on to the responder
	refused        bool    // a forged NAK has named next
	stale, lastAck ack
}

type ack struct {
	psn bth.PSN
	msn uint32
}

type streamKey struct {
	path *nic.Path
	ours bool // the requests
}

type transmission struct {
	stream   *stream
	psn      bth.PSN
	response bool
}

// place is where a packet stands in its connection. The zero value is a packet that has none.
type place struct {
	*stream
	connection nic.Connection
	progress   qp.Progress
	ours       bool
	request    bool
	round      uint32
}

// streams follows connections, while a rule needs that.
type streams struct {
	connections nic.Connections // may be nil
	senders     recent[flow, bth.QPN]
	known       recent[streamKey, *stream]
	rounds      recent[transmission, uint32]
}

// locate finds a packet's place, and counts its transmission.
func (s *streams) locate(direction Direction, f flow, packet []byte) (at place) {
	var p bth.Packet
	if s.connections == nil || p.ParseHeaders(packet) != nil || p.Opcode() == bth.CNP || p.Opcode().Transport() == bth.UD {
		return at
	}
	request := !p.Traits.Any(bth.IsResponse)
	// Both ends of a local connection are ours. The responder's stands for it.
	inbound := direction == In || direction == local && request
	c, ok := s.find(f, inbound)
	if !ok || direction == In && c.Path.Hop().Destination != f.peer {
		return at
	}
	at = place{connection: c, progress: c.Theirs, request: request, ours: inbound != request}
	if at.ours {
		at.progress = c.Ours
	}
	at.stream = s.streamAt(&at, p.PSN())
	if p.Opcode() == bth.Acknowledge && p.AETH().Syndrome.IsAck() && p.PSN().Sub(at.lastAck.psn) > 0 {
		at.stale, at.lastAck = at.lastAck, ack{p.PSN(), p.AETH().MSN}
	}
	sent := transmission{at.stream, p.PSN(), !request}
	at.round = s.rounds.get(sent) + 1
	s.rounds.put(sent, at.round)
	return at
}

func (s *streams) find(f flow, inbound bool) (nic.Connection, bool) {
	if inbound {
		return s.connections.Connection(f.qp)
	}
	c, ok := s.connections.Connection(s.senders.get(f))
	if !ok || !c.Joins(f.peer, f.qp) {
		c, ok = s.connections.ConnectionTo(f.peer, f.qp)
		s.senders.put(f, c.Local)
	}
	return c, ok
}

// streamAt returns a packet's stream, brought up to date with the queue pair.
func (s *streams) streamAt(at *place, psn bth.PSN) *stream {
	key, reached := streamKey{at.connection.Path, at.ours}, ack{at.progress.Next.Prev(), at.progress.MSN}
	st := s.known.get(key)
	if st == nil {
		st = &stream{next: at.progress.Next, stale: reached, lastAck: reached}
		if at.ours && at.request {
			st.next = psn // those before it left before there was a rule
		}
	}
	s.known.put(key, st)
	if at.progress.Next.Sub(st.next) > 0 {
		st.next, st.refused = at.progress.Next, false
	}
	// READs move the PSN on without an ACK, and one that fell half the PSNs behind would look new.
	const oldest = 1 << 22
	if reached.psn.Sub(st.stale.psn) > oldest {
		st.stale, st.lastAck = reached, reached
	}
	return st
}

// inOrder reports whether a NAK of the request would acknowledge nothing that was lost.
func (at *place) inOrder(psn bth.PSN) bool { return psn.Sub(at.next) <= 0 }

// silenced reports a request that follows a forged NAK's. The responder would answer it with a NAK of its own.
func (at *place) silenced(psn bth.PSN) bool { return at.request && at.refused && !at.inOrder(psn) }

// pass notes that a packet goes on intact.
func (at *place) pass(packet []byte) {
	var p bth.Packet
	if !at.request || p.ParseHeaders(packet) != nil || p.PSN() != at.next {
		return
	}
	psns := uint32(1)
	if p.Traits.Any(bth.IsRead) {
		psns = at.connection.MTU.Packets(p.RETH().Length)
	}
	at.next, at.refused = at.next.Add(psns), false
}

// recent is a map that keeps at least the MaxRemembered keys last put, and at most twice as many.
type recent[K comparable, V any] struct{ newer, older map[K]V }

func (r *recent[K, V]) get(key K) V {
	if value, ok := r.newer[key]; ok {
		return value
	}
	return r.older[key]
}

func (r *recent[K, V]) put(key K, value V) {
	if r.newer == nil || len(r.newer) == MaxRemembered {
		r.newer, r.older = map[K]V{}, r.newer
	}
	r.newer[key] = value
}
