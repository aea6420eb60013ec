package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// responder executes the peer's requests in PSN order.
type responder struct {
	expected    bth.PSN
	newest      bth.PSN // the last SEND or WRITE packet executed
	msn         uint32
	nakSent     bool // a NAK has named the expected PSN; later ones earn no other
	fatalNakDue bool
	toldMTU     bool
	refused     refusedAccess

	// The message in progress.
	message bth.Traits // IsSend, IsWrite or none
	offset  uint32
	target  bth.RETH
	last    lastWrite // on RC

	// The receive that the message fills. On UC and UD it outlives a dropped message.
	holding   bool
	attached  bool // the message is beside its completion
	receiveID uint64
	segments  []queue.Segment

	replies
	earlyRequests
}

func (r *responder) start(first bth.PSN) { r.expected, r.newest = first, first.Prev() }

// PacketsToCome returns how many whole packets the WRITE in progress has announced and not yet brought.
func (q *QP) PacketsToCome() int {
	r := &q.resp
	if r.message != bth.IsWrite {
		return 0
	}
	return int((r.target.Length - r.offset) / uint32(q.attributes.MTU))
}

func (q *QP) takeReliable(a *Arrival, now clock.Instant) drop.Reason {
	r := &q.resp
	r.latest.note(&a.Packet, now)
	switch ahead := a.PSN().Sub(r.expected); {
	case ahead > 0:
		return q.takeEarlyRequest(a, now)
	case ahead < 0:
		dropped := q.takeDuplicate(&a.Packet, now)
		q.noteDuplicate(&a.Packet, now)
		return dropped
	case r.kept.Len() > 0:
		return q.fillGap(a, now)
	}
	return q.takeExpected(a, now)
}

func (q *QP) takeExpected(a *Arrival, now clock.Instant) drop.Reason {
	r := &q.resp
	psn := a.PSN()
	if r.nakSent {
		r.nakSent, r.refusing = false, false
		if r.ackDue { // the packet has overtaken its own NAK, which still stood for an ACK
			r.queueAck(bth.Ack, r.newest)
		}
	}
	if !a.Traits.Any(bth.IsSend | bth.IsWrite) {
		q.noteNewRead(now)
		return q.refuse(q.admit(&a.Packet), a.Traits, psn)
	}
	if v := q.execute(a); v != nil {
		return q.refuse(v, a.Traits, psn)
	}
	r.expected = psn.Add(uint32(a.Count))
	r.newest = r.expected.Prev()
	if a.AckReq() || r.ackDue {
		r.queueAck(bth.Ack, r.newest)
	}
	return drop.None
}

func (q *QP) takeDuplicate(p *bth.Packet, now clock.Instant) drop.Reason {
	r := &q.resp
	if r.dueCount > 0 && p.Traits.Any(bth.IsSend|bth.IsWrite) {
		q.noteImpatience(p.PSN())
		r.repeated = p.PSN()
	}
	switch {
	case !p.Traits.Any(bth.IsSend | bth.IsWrite):
		if !q.replay(p, now) {
			q.engine.Counters.DuplicateRequest++
			return drop.Forgotten
		}
	case !q.GoBackN && p.PSN() == r.following && !p.AckReq() && !p.Traits.Any(bth.Ends): // one ACK does for a series
	case !r.ackDue:
		// Not the newest PSN of all: Soft-RoCE completes a READ, without data, on an ACK that bears its PSN.
		r.queueAck(bth.Ack, r.newest)
	}
	return drop.Duplicate
}

// refuse answers an RC request's violation, if any, with a NAK. All but the RNR NAK end the queue pair once they have left.
func (q *QP) refuse(v *violation, traits bth.Traits, psn bth.PSN) drop.Reason {
	r := &q.resp
	if v == nil {
		return drop.None
	}
	q.dropEarly()
	if v == notReady {
		r.nakSent, r.refusing = true, true
		r.queueAck(bth.RNRNak(q.attributes.RNRTimer), psn)
		return v.reason()
	}
	v = q.detailed(v)
	r.fatalNakDue, q.failure = true, v
	r.queueAck(v.nak, psn)
	switch {
	case v.nak == bth.NakRemoteAccess && traits.Any(bth.HasImmDt) && q.holdReceive():
		q.completeReceive(&queue.Completion{Kind: queue.KindReceiveWriteImm, Status: queue.LocalAccessError}, false)
	case r.holding && v.status != queue.Success:
		q.completeReceive(&queue.Completion{Kind: queue.KindReceive, Status: v.status}, false)
	case v.nak == bth.NakRemoteAccess && q.Intake.Length > 0 && q.Stats.ReceivedBytes >= uint64(q.Intake.Length):
	default:
		q.report(v.event(), v)
	}
	return v.reason()
}

func (q *QP) takeUnreliable(a *Arrival) drop.Reason {
	r := &q.resp
	inOrder := a.PSN() == r.expected
	r.expected = a.PSN().Add(1)
	if !inOrder {
		q.engine.Counters.OutOfSequence++
	}
	switch {
	case a.Traits.Any(bth.Starts): // whatever its PSN
		r.message = 0
		q.engine.Keys.Abandon(uint32(q.Number))
	case !inOrder || r.message == 0:
		r.message = 0
		return drop.AbandonedMessage
	}
	if v := q.execute(a); v != nil {
		r.message, r.last = 0, lastWrite{}
		return q.dropMessage(v)
	}
	r.expected = a.PSN().Add(uint32(a.Count))
	return drop.None
}

// dropMessage is UC's and UD's answer to a violation. Only a fault of our own ends the queue pair.
func (q *QP) dropMessage(v *violation) drop.Reason {
	if v.status == queue.LocalProtectionError {
		q.completeReceive(&queue.Completion{Kind: queue.KindReceive, Status: v.status}, false)
		q.enterError(v)
	}
	return v.reason()
}

func (q *QP) takeDatagram(a *Arrival) drop.Reason {
	deth := a.DETH()
	if deth.QKey != q.attributes.QKey {
		return drop.WrongQKey
	}
	if v := q.placeDatagram(a); v != nil {
		q.resp.last = lastWrite{} // nothing comes again
		return q.dropMessage(v)
	}
	q.engine.Counters.RxSendRequests++
	q.Stats.ReceivedBytes += uint64(len(a.Payload))
	c := queue.Completion{
		Kind: queue.KindReceive, Flags: queue.WithGRH, Length: uint32(rdma.GRHSize + len(a.Payload)),
		SourceQPN: uint32(deth.SourceQP), OverIPv6: len(a.IPHeader) == rdma.GRHSize,
	}
	q.deliver(&c, &a.Packet)
	return drop.None
}

func (q *QP) placeDatagram(a *Arrival) *violation {
	switch {
	case len(a.Payload) > int(q.attributes.MTU):
		return badLength
	case !q.holdReceive():
		return notReady
	case uint64(rdma.GRHSize+len(a.Payload)) > totalLength(q.resp.segments):
		return receiveTooSmall
	}
	grh := Arrival{Packet: bth.Packet{Payload: q.engine.headers[:rdma.GRHSize]}, Count: 1}
	if len(a.Payload) == 0 {
		grh.Traits = bth.Ends
	}
	clear(grh.Payload)
	copy(grh.Payload[rdma.GRHSize-len(a.IPHeader):], a.IPHeader) // an IPv4 header takes the second half
	if q.attach(grh.Payload, a.Payload) {
		return nil
	}
	if v := q.fill(0, &grh); v != nil {
		return v
	}
	return q.fill(rdma.GRHSize, a)
}
