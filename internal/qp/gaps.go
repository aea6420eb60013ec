package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/recovery"
)

// A gap in responses first gets a while to fill by itself. Then a READ in pieces asks again for the rest of each
// piece that has one. Anything else goes back N.

// mendsPieces reports whether the oldest request is a READ in pieces, and the requester has not gone back.
func (q *QP) mendsPieces() bool {
	r := &q.req
	if len(r.asks.open) == 0 || r.Next < r.Highest || r.recovery.InGap() {
		return false
	}
	w, a := r.at(r.oldest), &r.asks.open[0]
	return w.class() == answeredOp && a.end-a.first < uint64(w.packets)
}

// oldestAsks returns those of the oldest request.
func (r *requester) oldestAsks() []ask {
	count := 0
	for count < len(r.asks.open) && r.asks.open[count].end <= r.at(r.oldest).end() {
		count++
	}
	return r.asks.open[:count]
}

// takeEarlyResponse handles a response, or an ACK, that came ahead of one that is due.
func (q *QP) takeEarlyResponse(a *Arrival, sequence uint64, now clock.Instant) drop.Reason {
	r, s := &q.req, &q.req.asks
	isAck := a.Opcode() == bth.Acknowledge
	a.Count = max(1, min(a.Count, int(r.Highest-sequence)))
	if !isAck {
		r.fetches.Arrived(now, sequence, sequence+uint64(a.Count))
	}
	s.gapSince, s.furthest = min(s.gapSince, now), sequence
	switch {
	case q.GoBackN && sequence < r.Next, r.recovery.InGap():
		q.goBackToGap(now)
		return drop.StaleResponse
	case sequence >= r.Next: // it answers what is yet to be asked for again
		return drop.StaleResponse
	}
	if late := s.holding(sequence); !isAck && late != nil && !late.repeated && late.passedAt != clock.Never {
		q.peer.tolerance.Reordered(now.Sub(late.passedAt))
	}
	s.notePassed(sequence, isAck, now)
	dropped := drop.None
	switch {
	case isAck:
		s.ackedAhead = max(s.ackedAhead, sequence+1)
	case s.oldestRepeated && sequence >= r.at(r.oldest).end():
		s.laterDropped, dropped = true, drop.StaleResponse
	case q.keep(&s.early, a, psnOf(r.Unacked), now):
		r.recovery.Alive(now)
	default:
		dropped = drop.StaleResponse
	}
	s.judgeAt = now
	q.judgeGaps(now)
	return dropped
}

// notePassed marks the asks that a responder must have finished with before it sent a response.
func (s *asks) notePassed(sequence uint64, isAck bool, now clock.Instant) {
	answered := s.holding(sequence)
	for i := range s.open {
		switch a := &s.open[i]; {
		case a.due, a.end > sequence+1:
		case isAck && a.repeated: // the ACK may be older than the repeat
		case isAck, answered == nil, a.order <= answered.order:
			a.passedAt = min(a.passedAt, now)
		}
	}
}

// judgeGaps acts on those that have had their time.
func (q *QP) judgeGaps(now clock.Instant) {
	s := &q.req.asks
	if now < s.judgeAt {
		return
	}
	s.judgeAt = clock.Never
	switch {
	case q.mendsPieces():
		q.judgePieces(now)
	case s.gapSince == clock.Never:
	case now < q.peer.tolerance.LostAt(s.gapSince, s.early.Len()):
		s.judgeAt = q.peer.tolerance.LostAt(s.gapSince, s.early.Len())
	default:
		q.peer.tolerance.Lost()
		q.goBackToGap(now)
	}
}

func (q *QP) goBackToGap(now clock.Instant) {
	r := &q.req
	newGap := !r.recovery.InGap()
	action := r.recovery.Overtaken(now, r.Flight, r.asks.furthest)
	if newGap {
		q.engine.Counters.ImpliedNakSeqErr++
	}
	if action != recovery.Continue {
		r.fetches.Lost(now, r.Unacked, congestion.Loss{Packets: 1})
		r.fetches.Stalled()
		if q.GoBackN {
			q.news |= WantsRepair
		}
	}
	q.recover(action, congestion.Repair, r.oldest, queue.RetryExceeded)
}

func (q *QP) judgePieces(now clock.Instant) {
	r, s := &q.req, &q.req.asks
	for i := range r.oldestAsks() {
		a := &s.open[i]
		if a.passedAt == clock.Never {
			continue
		}
		if lostAt := q.peer.tolerance.LostAt(a.passedAt, 0); now < lostAt {
			s.judgeAt = min(s.judgeAt, lostAt)
			continue
		}
		from := r.firstMissing(a)
		s.setDue(a, from < a.end)
		if a.due {
			q.engine.Counters.ImpliedNakSeqErr++
			q.peer.tolerance.Lost()
			r.fetches.Lost(now, from, s.lossIn(a, from))
		}
	}
}

// lossIn describes an ask's missing responses. If all are, it may be the request that was lost.
func (s *asks) lossIn(a *ask, from uint64) congestion.Loss {
	missing := int(a.end-from) - s.early.Between(psnOf(from), psnOf(a.end))
	if missing == int(a.end-a.first) {
		return congestion.Unheard(missing)
	}
	inARun := missing >= congestion.Run && s.early.Between(psnOf(from), psnOf(from+congestion.Run)) == 0
	return congestion.Loss{Packets: missing, InARun: inARun}
}

// firstMissing returns an ask's first response that has not come, or its end.
func (r *requester) firstMissing(a *ask) uint64 {
	from := max(a.first, r.Unacked)
	return from + uint64(r.asks.early.Unbroken(psnOf(from), int(a.end-from)))
}

// askForMissing repeats the first piece that is due.
func (q *QP) askForMissing(now clock.Instant, turn *Turn) error {
	r := &q.req
	for i := range r.asks.open {
		a := &r.asks.open[i]
		if !a.due {
			continue
		}
		from := r.firstMissing(a)
		if from == a.end {
			r.asks.setDue(a, false)
			continue
		}
		err := q.repeatAsk(a, from, congestion.Repair, now, turn)
		if err == nil {
			q.engine.Counters.SelectiveRepairs++
		}
		return err
	}
	return nil
}

// askForLostPiece answers a NAK for a piece's request. If the next is missing too, the responder has kept none.
func (q *QP) askForLostPiece(sequence uint64, now clock.Instant) {
	r, s := &q.req, &q.req.asks
	r.recovery.Alive(now)
	r.fetches.HeldUp()
	s.notePassed(sequence-1, true, now)
	s.judgeAt = now
	for i := range r.oldestAsks() {
		a := &s.open[i]
		if a.end > sequence && (a.first <= sequence || sequence == s.nakedEnd) {
			s.setDue(a, true)
		}
	}
	s.nakedEnd = s.holding(sequence).end
	q.judgeGaps(now)
}

// askForAllMissing follows a silence, in which no piece was passed by a later one.
func (q *QP) askForAllMissing() {
	r, s := &q.req, &q.req.asks
	for i := range r.oldestAsks() {
		s.setDue(&s.open[i], true)
	}
}

// noteGapFilled learns from the oldest response, if it was overtaken and came without being asked for again.
func (q *QP) noteGapFilled(now clock.Instant) {
	s := &q.req.asks
	if a := &s.open[0]; !a.repeated || q.peer.Fetches.TooSoon(now.Sub(a.askedAt)) {
		q.peer.tolerance.Reordered(now.Sub(s.gapSince))
	}
	s.gapSince = clock.Never
}

// placeKept goes on with what came ahead of the response that has just been placed.
func (q *QP) placeKept(now clock.Instant) {
	r, s := &q.req, &q.req.asks
	for q.sending() && !q.lostCQ {
		before := max(r.Unacked, s.ackedAhead)
		if s.early.Len() > 0 {
			before = max(before, r.Unacked+uint64(max(s.early.First().PSN().Sub(psnOf(r.Unacked)), 0)))
		}
		q.acknowledge(before, now, true)
		p := s.early.Take(&q.engine.early, psnOf(r.Unacked))
		if p == nil {
			break
		}
		q.engine.Counters.Add(q.takeAnswer(&Arrival{Packet: p.Packet, Count: 1}, now, false))
	}
	q.engine.recycle()
	if s.ackedAhead <= r.Unacked {
		s.ackedAhead = 0
	}
	switch {
	case s.early.Len() > 0:
		s.gapSince, s.judgeAt = s.early.First().ArrivedAt, now
	case s.ackedAhead != 0:
		s.gapSince, s.judgeAt = now, now
	}
}
