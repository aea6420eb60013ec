package qp

import (
	"encoding/binary"
	"errors"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
)

// answer is the response to one READ, atomic or FLUSH: what is left to send, and what a duplicate needs.
type answer struct {
	opcode   bth.Opcode // the request's
	first    bth.PSN
	packets  uint32
	msn      uint32
	original uint64 // what an atomic found

	next     uint32   // the packet to send next
	rest     bth.RETH // what a READ has yet to send
	due      bool
	answered bool // it has been sent to its end once

	repeatedFrom uint32
	repeats      uint8
}

// lostAnswerRepeats is how often a READ is asked again from one place before that looks like more than loss.
const lostAnswerRepeats = 4

// replies is what a responder owes. Answers leave in PSN order, and then the one merged ACK or NAK.
type replies struct {
	answers    *[rdma.MaxRdAtomic]answer // a ring of the latest; made on first use
	admitted   uint32
	dueCount   uint8
	unanswered uint8 // duplicates never count here
	watch      answerWatch

	paced congestion.Answers
	// repeating says that the last request was a repeat, and not of the newest. A peer that goes back N repeats them all.
	repeating bool
	repeated  bth.PSN // the last repeat's

	ackDue bool
	ack    bth.AETH
	ackPSN bth.PSN
	// nakTwice says that twins have asked for the sequence NAK that is due.
	nakTwice bool
}

func (r *responder) queueAck(syndrome bth.Syndrome, psn bth.PSN) {
	r.ackDue, r.ack, r.ackPSN = true, bth.AETH{Syndrome: syndrome, MSN: r.msn}, psn
}

func (q *QP) silence() {
	r := &q.resp
	r.replies, r.nakSent, r.fatalNakDue = replies{}, false, false
	q.dropEarly()
}

func (q *QP) remember(a answer) {
	r := &q.resp
	q.news |= r.watch.sawRequest()
	if r.answers == nil {
		r.answers = new([rdma.MaxRdAtomic]answer)
	}
	slot := &r.answers[r.admitted%rdma.MaxRdAtomic]
	if !slot.due {
		r.dueCount++
	}
	a.due = true
	*slot = a
	r.admitted++
	r.unanswered++
	r.ackDue = false // the answer acknowledges all before it
}

// replay makes a remembered answer due again, from the duplicate's PSN on.
func (q *QP) replay(p *bth.Packet, now clock.Instant) bool {
	r := &q.resp
	for age := uint32(1); r.answers != nil && age <= rdma.MaxRdAtomic; age++ {
		a := &r.answers[(r.admitted-age)%rdma.MaxRdAtomic]
		skipped := p.PSN().Since(a.first)
		if skipped >= a.packets || a.opcode != p.Opcode() {
			continue
		}
		if a.opcode == bth.ReadRequest {
			reth := p.RETH()
			if reth.Length > bth.MaxMessage || q.attributes.MTU.Packets(reth.Length) > a.packets-skipped {
				return false
			}
			a.rest = reth
			q.peer.Answers.WentBack(now, &r.paced, max(int(a.next)-int(skipped), 0))
			q.news |= r.watch.sawDuplicate(p.PSN())
			if skipped != a.repeatedFrom {
				a.repeatedFrom, a.repeats = skipped, 0
			}
			a.repeats++
			if a.repeats >= lostAnswerRepeats {
				q.news |= AnswersLost
			}
		}
		if a.due && a.next == skipped {
			q.noteImpatience(p.PSN())
		}
		r.repeating, r.repeated = age > 1, p.PSN()
		if !a.due {
			r.dueCount++
		}
		a.next, a.due = skipped, true
		return true
	}
	return false
}

// noteImpatience is for a repeated request whose reply is still waiting for its turn. If it does not merely follow
// the last repeat, the peer may be using up its retries. The same twice in a row is its oldest, so that it has had all
// earlier answers.
func (q *QP) noteImpatience(psn bth.PSN) {
	r := &q.resp
	if psn.Sub(r.repeated) > 0 {
		return
	}
	for i := range r.answers {
		if a := &r.answers[i]; psn == r.repeated && a.due && a.answered && a.first.Add(a.packets).Sub(psn) <= 0 {
			r.retire(a)
		}
	}
	q.news |= AnswerOverdue
}

// noteNewRead sees whether the requester has left out some READs when it asked again.
func (q *QP) noteNewRead(now clock.Instant) {
	if r := &q.resp; r.repeating {
		r.repeating = false
		q.peer.Answers.Exempt(now)
	}
}

// Answer sends up to budget packets of READ and atomic responses.
func (q *QP) Answer(now clock.Instant, budget int) (sent int, wants Wants) {
	r := &q.resp
	var err error
	for age := uint32(rdma.MaxRdAtomic); age > 0 && r.dueCount > 0 && sent < budget && err == nil; age-- {
		a := &r.answers[(r.admitted-age)%rdma.MaxRdAtomic]
		for a.due && sent < budget && err == nil {
			if run := q.answerRun(a, budget-sent); run > 0 {
				sent += run
				continue
			}
			err = q.sendAnswer(a)
			if err == nil {
				sent++
			}
		}
	}
	q.peer.Answers.Sent(now, &r.paced, sent)
	q.checkCQs()
	if errors.Is(err, mr.ErrNotReady) {
		return sent, q.responderWants() &^ WantsAnswer
	}
	return sent, q.responderWants()
}

var readResponses = [4]bth.Opcode{bth.ReadResponseMiddle, bth.ReadResponseLast, bth.ReadResponseFirst, bth.ReadResponseOnly}

// reachAnswer checks the key again, since the region may have gone, and returns the next length bytes.
func (q *QP) reachAnswer(a *answer, length uint32) ([]mr.Span, *violation) {
	if length == 0 {
		return nil, nil
	}
	spans, v := q.reach(a.rest.RKey, a.rest.Addr, length, mr.RemoteRead)
	if v == nil && spans[0].Backing != nil {
		offset := a.next * uint32(q.attributes.MTU)
		name := mr.MessageName{QPN: uint32(q.Number), First: uint64(a.first), Answer: true}
		spans[0].Message = mr.Message{Name: name, Offset: offset, Length: offset + a.rest.Length}
	}
	return spans, v
}

// sendAnswer sends one packet. After an error no other may follow for now.
func (q *QP) sendAnswer(a *answer) error {
	psn := a.first.Add(a.next)
	length := min(a.rest.Length, uint32(q.attributes.MTU))
	last := length == a.rest.Length
	payload, v := q.reachAnswer(a, length)
	if v != nil {
		return q.failAnswer(a, v)
	}

	// A resumed READ goes on with Middle or Last: a ConnectX fails its queue pair on a new First.
	op := readResponses[position(a.next == 0, last)]
	if a.opcode.Traits().Any(bth.IsAtomic) {
		op = bth.AtomicAcknowledge
	}
	headers := q.header(op, psn, int(length), &bth.Fields{})
	if op != bth.ReadResponseMiddle {
		headers = bth.AETH{Syndrome: bth.Ack, MSN: a.msn}.Append(headers)
	}
	if op == bth.AtomicAcknowledge {
		headers = binary.BigEndian.AppendUint64(headers, a.original)
	}
	switch err := q.Wire.Send(0, headers, payload, int(length)); {
	case mustWait(err):
		return err
	case err != nil:
		return q.failAnswer(a, backingFailed.because(err))
	}
	q.countAnswered(a, 1, length)
	if last {
		q.resp.retire(a)
	}
	return nil
}

func (q *QP) countAnswered(a *answer, packets, length uint32) {
	q.Stats.SentPackets += uint64(packets)
	if !a.answered {
		q.Stats.SentBytes += uint64(length)
	}
	a.next += packets
	a.rest.Addr += uint64(length)
	a.rest.Length -= length
}

func (r *replies) retire(a *answer) {
	if !a.answered {
		r.unanswered--
	}
	a.due, a.answered = false, true
	r.dueCount--
}

// failAnswer handles a READ whose region has gone. It returns nil if later answers go on.
func (q *QP) failAnswer(a *answer, v *violation) error {
	r := &q.resp
	if a.answered {
		// A late duplicate may outlive the key that it names, through no fault of the peer.
		q.engine.Counters.ForgottenRequest++
		r.retire(a)
		return nil
	}
	psn := a.first.Add(a.next)
	q.silence()
	q.engine.Counters.Add(q.refuse(v, 0, psn))
	return v
}

// Acknowledge sends the ACK or NAK that is due, if the wire has room.
func (q *QP) Acknowledge() Wants {
	if q.resp.dueCount == 0 {
		q.sendAck()
	}
	return q.responderWants()
}

func (q *QP) sendAck() {
	r := &q.resp
	if !r.ackDue || q.Wire.Send(0, r.ack.Append(q.header(bth.Acknowledge, r.ackPSN, 0, &bth.Fields{})), nil, 0) != nil {
		return
	}
	q.Stats.SentPackets++
	r.ackDue, r.nakTwice = r.nakTwice && r.ack.Syndrome == bth.NakSequence, false
	if r.fatalNakDue {
		q.enterError(q.failure)
	}
}
