package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

// A run is consecutive Middle packets that ask for no ACK. They differ only in PSN and payload, so they are
// checked and accounted for together. A run is only a short cut: on anything unusual it takes no packet, and
// the packet's ordinary path finds out why.

// longestBackedRun keeps a run within what is read ahead from a backing.
const longestBackedRun = 16 << 10

// sendRun sends the run under the cursor, leaving the turn's last packet to ask for an ACK.
func (q *QP) sendRun(w *work, now clock.Instant, budget int) (sent int) {
	r := &q.req
	if r.next == w.first || w.class() != pushOp || w.Flags&queue.Inline != 0 {
		return 0
	}
	count := min(int(w.end()-r.next), budget) - 1
	if q.Transport == bth.RC {
		count = min(count, int(r.askInterval())-int(r.unasked)-1, int(r.window)-q.InFlight()-1)
	}
	repeats := r.next < r.highest
	if repeats {
		count = min(count, int(r.highest-r.next))
	}
	if count < 2 {
		return 0
	}
	mtu := uint32(q.attributes.MTU)
	offset := uint32(r.next-w.first) * mtu
	if _, err := q.engine.resolve(q.user(), q.Sends.Segments(r.cursor, &w.Send), offset, uint32(count)*mtu, mr.LocalRead); err != nil {
		return 0
	}
	middle := operations[w.Op].opcodes[position(false, false)]
	if sent = q.frameRun(middle, psnOf(r.next), q.messageOf(w), w.length-offset); sent == 0 {
		return 0
	}
	if repeats {
		q.Stats.RetransmittedPackets += uint64(sent)
		q.engine.Counters.RetransmittedPackets += uint64(sent)
	} else {
		q.Stats.SentBytes += uint64(sent) * uint64(mtu)
	}
	if q.Transport == bth.RC {
		q.noteSent(now, false)
		r.unasked += uint32(sent - 1)
	} else {
		r.unacked += uint64(sent)
	}
	r.next += uint64(sent)
	r.highest = max(r.highest, r.next)
	return sent
}

// answerRun sends a run of READ responses.
func (q *QP) answerRun(a *answer, budget int) (sent int) {
	mtu := uint32(q.attributes.MTU)
	if a.next == 0 || a.rest.Length <= 2*mtu {
		return 0
	}
	count := min((a.rest.Length-1)/mtu, uint32(budget))
	if q.reach(a.rest.RKey, a.rest.Addr, count*mtu, mr.RemoteRead) != nil {
		return 0
	}
	sent = q.frameRun(bth.ReadResponseMiddle, a.first.Add(a.next), q.responseOf(a), a.rest.Length)
	length := uint32(sent) * mtu
	if !a.answered {
		q.Stats.SentBytes += uint64(length)
	}
	a.next += uint32(sent)
	a.rest.Addr += uint64(length)
	a.rest.Length -= length
	return sent
}

// frameRun sends the whole packets in the engine's first span, which has rest bytes of its message from its start.
func (q *QP) frameRun(op bth.Opcode, first bth.PSN, message mr.Message, rest uint32) (sent int) {
	mtu, span := int(q.attributes.MTU), &q.engine.spans[0]
	if span.Length < uint64(mtu) {
		return 0
	}
	if span.Backing != nil {
		span.Length = min(span.Length, longestBackedRun)
		q.engine.Keys.ReadAhead(q.engine.spans[:1], message, false, rest)
	}
	sent = q.engine.Wire.SendRun(q.header(op, first, mtu, &bth.Fields{}), span, mtu)
	q.Stats.SentPackets += uint64(sent)
	return sent
}

// RoomAfter returns the memory for a run of up to count packets that are like p and follow it, or nil. It is
// for just after Receive has had p. The caller checks each one's ICRC, places it, and then calls Placed.
func (q *QP) RoomAfter(p *bth.Packet, count int) []byte {
	mtu := uint32(q.attributes.MTU)
	if p.Traits.Any(bth.Starts|bth.Ends) || p.AckReq() || len(p.Payload) != int(mtu) || p.Opcode().Transport() != q.Transport {
		return nil
	}
	length := uint32(count) * mtu
	var ok bool
	if p.Traits.Any(bth.IsResponse) {
		ok = q.reachAnswers(p.PSN().Add(1), length)
	} else {
		ok = q.reachRequests(p.PSN().Add(1), p.Traits&(bth.IsSend|bth.IsWrite), length)
	}
	if !ok {
		return nil
	}
	return q.engine.spans[0].Memory
}

// reachRequests leaves the place of the next SEND or WRITE Middle packets in the engine's first span.
func (q *QP) reachRequests(first bth.PSN, kind bth.Traits, length uint32) bool {
	r := &q.resp
	switch {
	case !q.receiving() || r.dying || r.quiet || r.expected != first || kind == 0 || r.message != kind:
		return false
	case kind == bth.IsSend:
		owner := mr.User{Domain: q.Receives.Domain, QPN: uint32(q.Number)}
		length = min(length, uint32(min(totalLength(r.segments), bth.MaxMessage))-r.offset)
		spans, _ := q.engine.resolve(owner, r.segments, r.offset, length, mr.LocalWrite)
		return len(spans) > 0
	}
	// A Middle packet leaves something for the Last.
	length = min(length, r.target.Length-r.offset-1)
	return q.attributes.Access&mr.RemoteWrite != 0 && q.reach(r.target.RKey, r.target.Addr+uint64(r.offset), length, mr.RemoteWrite) == nil
}

// reachAnswers leaves the place of the next READ Response Middle packets in the engine's first span.
func (q *QP) reachAnswers(first bth.PSN, length uint32) bool {
	r := &q.req
	if !q.sending() || r.unacked >= r.highest || psnOf(r.unacked) != first {
		return false
	}
	w := r.at(r.oldest)
	if w.class() != answeredOp || w.isAtomic() || r.unacked+1 == w.end() {
		return false
	}
	offset := uint32(r.unacked-w.first) * uint32(q.attributes.MTU)
	_, err := q.engine.resolve(q.user(), q.Sends.Segments(r.oldest, &w.Send), offset, min(length, w.length-offset-1), mr.LocalWrite)
	return err == nil
}

// Placed accounts for count packets, at least one, in the memory that RoomAfter gave for p.
func (q *QP) Placed(p *bth.Packet, count int, now clock.Instant) {
	length := count * int(q.attributes.MTU)
	q.Stats.ReceivedPackets += uint64(count)
	q.Stats.ReceivedBytes += uint64(length)
	if p.Traits.Any(bth.IsResponse) {
		q.advance(q.req.unacked+uint64(count), now)
		return
	}
	r := &q.resp
	r.offset += uint32(length)
	r.newest = p.PSN().Add(uint32(count))
	if r.expected = r.newest.Add(1); r.ackDue {
		r.queueAck(bth.Ack, r.newest)
	}
}
