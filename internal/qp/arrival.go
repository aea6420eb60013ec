package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// Arrival is a packet whose ICRC and addresses hold, or a run that begins with it.
type Arrival struct {
	bth.Packet
	// Count is the number of packets, at least one. Receive lowers it to those that it dealt with.
	Count int
	// Following holds a run's other packets, end to end.
	Following []byte
	// Lent, unless nil, has the packets' payloads in their stead. See mr.Loans.
	Lent [][]byte
	// IPHeader is needed for UD.
	IPHeader []byte
}

func (a *Arrival) length() uint32 { return uint32(a.Count * len(a.Payload)) }

// packet returns one of the run's packets.
func (a *Arrival) packet(index int) bth.Packet {
	if index == 0 {
		return a.Packet
	}
	b := a.Following[(index-1)*(bth.Size+len(a.Payload)+bth.ICRCSize):]
	return bth.Packet{Header: b[:bth.Size], Traits: a.Traits, Payload: a.payload(index)}
}

// payload returns that of one of the run's packets.
func (a *Arrival) payload(index int) []byte {
	switch {
	case index == 0:
		return a.Payload
	case a.Lent != nil:
		return a.Lent[index]
	}
	return a.Following[(index-1)*(bth.Size+len(a.Payload)+bth.ICRCSize)+bth.Size:][:len(a.Payload)]
}

// Discards reports whether a packet follows a gap that has had its NAK, and will not be kept. Its ICRC need not be checked.
func (q *QP) Discards(p *bth.Packet) bool {
	r := &q.resp
	return r.nakSent && !p.Traits.Any(bth.IsResponse) && p.Opcode().Transport() == bth.RC && p.PSN().Sub(r.expected) > 0 && !q.keeps(p.PSN())
}

// Receive takes an arrival, or drops its first packet for a reason that the caller counts.
func (q *QP) Receive(a *Arrival, now clock.Instant) (Wants, drop.Reason) {
	if len(a.Payload) != int(q.attributes.MTU) {
		a.Count = 1
	}
	dropped := q.take(a, now)
	if dropped != drop.None {
		a.Count = 1
	}
	q.Stats.ReceivedPackets += uint64(a.Count)
	q.checkCQs()
	if a.Traits.Any(bth.IsResponse) {
		return q.responderWants() | WantsReview, dropped
	}
	return q.responderWants(), dropped
}

func (q *QP) take(a *Arrival, now clock.Instant) drop.Reason {
	isResponse := a.Traits.Any(bth.IsResponse)
	switch {
	case a.Opcode().Transport() != q.Transport:
		return drop.WrongTransport
	case isResponse && q.sending():
		return q.takeResponse(a, now)
	case isResponse, !q.receiving(), q.resp.fatalNakDue:
		return drop.WrongState
	case q.Transport == bth.UD:
		return q.takeDatagram(a)
	}
	if q.state == queue.ReadyToReceive && !q.established {
		q.established = true
		q.report(rdma.Established, nil)
	}
	if q.Transport == bth.RC {
		return q.takeReliable(a, now)
	}
	return q.takeUnreliable(a)
}
