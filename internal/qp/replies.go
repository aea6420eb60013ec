package qp

import (
	"encoding/binary"
	"errors"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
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

// vainRepeats is how often a READ is asked again from one place before that looks like more than loss.
const vainRepeats = 4

// replies is what a responder owes. Answers leave in PSN order, and then the one merged ACK or NAK.
type replies struct {
	answers    *[MaxReadDepth]answer // a ring of the latest; made on first use
	admitted   uint32
	dueCount   uint8
	unanswered uint8 // duplicates never count here
	inVain     bool

	ackDue bool
	ack    bth.AETH
	ackPSN bth.PSN
}

func (r *responder) queueAck(syndrome bth.Syndrome, psn bth.PSN) {
	r.ackDue, r.ack, r.ackPSN = true, bth.AETH{Syndrome: syndrome, MSN: r.msn}, psn
}

func (r *responder) silence() {
	r.replies, r.quiet, r.dying = replies{}, false, false
}

func (r *replies) remember(a answer) {
	if r.answers == nil {
		r.answers = new([MaxReadDepth]answer)
	}
	slot := &r.answers[r.admitted%MaxReadDepth]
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
func (q *QP) replay(p *bth.Packet) bool {
	r := &q.resp
	for age := uint32(1); r.answers != nil && age <= MaxReadDepth; age++ {
		a := &r.answers[(r.admitted-age)%MaxReadDepth]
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
			if a.repeats++; skipped != a.repeatedFrom {
				a.repeatedFrom, a.repeats = skipped, 1
			}
			r.inVain = r.inVain || a.repeats >= vainRepeats
		}
		if !a.due {
			r.dueCount++
		}
		a.next, a.due = skipped, true
		return true
	}
	return false
}

// OwesAnswers reports whether READ or atomic responses are waiting.
func (q *QP) OwesAnswers() bool { return q.resp.dueCount > 0 }

// RepeatsInVain reports, once, that the peer keeps asking for the same READ response.
func (q *QP) RepeatsInVain() bool {
	inVain := q.resp.inVain
	q.resp.inVain = false
	return inVain
}

// OwesAck reports whether an ACK or NAK can leave now.
func (q *QP) OwesAck() bool { return q.resp.ackDue && q.resp.dueCount == 0 }

// OwesSequenceNak reports whether what OwesAck announced is the NAK for a gap.
func (q *QP) OwesSequenceNak() bool { return q.OwesAck() && q.resp.ack.Syndrome == bth.NakSequence }

// OwesLastAck reports whether an ACK or NAK is due with no answers before it but repeats.
func (q *QP) OwesLastAck() bool { return q.resp.ackDue && q.resp.unanswered == 0 }

// Answer sends up to budget packets of READ and atomic responses.
func (q *QP) Answer(budget int) (sent int) {
	r := &q.resp
	for age := uint32(MaxReadDepth); age > 0 && r.dueCount > 0; age-- {
		for a := &r.answers[(r.admitted-age)%MaxReadDepth]; a.due; sent++ {
			if sent += q.answerRun(a, budget-sent); sent == budget || !q.sendAnswer(a) {
				q.checkCQs()
				return sent
			}
		}
	}
	return sent
}

var readResponses = [4]bth.Opcode{bth.ReadResponseMiddle, bth.ReadResponseLast, bth.ReadResponseFirst, bth.ReadResponseOnly}

func (q *QP) responseOf(a *answer) mr.Message {
	return mr.Message{QPN: uint32(q.Number), First: uint64(a.first), Answer: true}
}

func (q *QP) sendAnswer(a *answer) bool {
	r := &q.resp
	psn := a.first.Add(a.next)
	length := min(a.rest.Length, uint32(q.attributes.MTU))
	last := length == a.rest.Length
	var payload []mr.Span
	if length > 0 {
		if v := q.reach(a.rest.RKey, a.rest.Addr, length, mr.RemoteRead); v != nil {
			return q.failAnswer(a, v)
		}
		payload = q.engine.spans[:1]
		q.engine.Keys.ReadAhead(payload, q.responseOf(a), a.next == 0, a.rest.Length)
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
	if err := q.engine.Wire.Send(0, headers, payload, int(length)); err != nil {
		return !errors.Is(err, ErrWireFull) && q.failAnswer(a, backingFailed.because(err))
	}

	q.Stats.SentPackets++
	if !a.answered {
		q.Stats.SentBytes += uint64(length)
	}
	a.next++
	a.rest.Addr += uint64(length)
	a.rest.Length -= length
	if last {
		r.retire(a)
	}
	return true
}

func (r *replies) retire(a *answer) {
	if !a.answered {
		r.unanswered--
	}
	a.due, a.answered = false, true
	r.dueCount--
}

// failAnswer handles a READ whose region has gone, and reports whether later answers go on.
func (q *QP) failAnswer(a *answer, v *violation) bool {
	r := &q.resp
	if a.answered {
		// A late duplicate may outlive the key that it names, through no fault of the peer.
		q.engine.Counters.ForgottenRequest++
		r.retire(a)
		return true
	}
	psn := a.first.Add(a.next)
	r.silence()
	q.refuse(v, 0, psn)
	return false
}

// Acknowledge sends the ACK or NAK that OwesAck announced, and reports whether the wire took it.
func (q *QP) Acknowledge() bool {
	r := &q.resp
	if q.engine.Wire.Send(0, r.ack.Append(q.header(bth.Acknowledge, r.ackPSN, 0, &bth.Fields{})), nil, 0) != nil {
		return false
	}
	q.Stats.SentPackets++
	r.ackDue = false
	if r.dying {
		q.enterError(q.failure)
	}
	return true
}
