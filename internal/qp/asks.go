package qp

import (
	"slices"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/reorder"
)

// ask is one request for responses: an atomic, a READ, or a piece of one. A responder sends all that it is asked
// for at once, so a READ that is longer than the path's window asks piece by piece. A repeat must lie within its
// original, so the pieces stay as they were first cut.
type ask struct {
	first, end uint64
	order      uint64 // in which it was last sent
	askedAt    clock.Instant
	repeated   bool
	// passedAt is when the responses moved past it, or Never.
	passedAt clock.Instant
	due      bool // its missing responses are to be asked for again
}

// asks are those whose responses are due, and what has come of these ahead of a gap.
type asks struct {
	open  []ask // by sequence number
	count uint64
	due   int

	early      reorder.Buffer
	ackedAhead uint64        // what an ACK beyond the gap has covered, or zero
	furthest   uint64        // the latest response beyond it
	gapSince   clock.Instant // when the oldest response was first overtaken, or Never
	judgeAt    clock.Instant // when a gap will count as a loss, or Never
	nakedEnd   uint64        // the end of the last piece that a NAK named

	// A READ must not return newer data than a later one. So once the oldest has been asked for again, later requests
	// wait for its end, and any response of theirs from before that is asked for again too.
	oldestRepeated, laterDropped bool
}

func (s *asks) holding(sequence uint64) *ask {
	for i := range s.open {
		if sequence < s.open[i].end {
			return &s.open[i]
		}
	}
	return nil
}

func (s *asks) setDue(a *ask, due bool) {
	switch {
	case due && !a.due:
		s.due++
	case a.due && !due:
		s.due--
	}
	a.due, a.passedAt = due, clock.Never
}

func (s *asks) closeOldest() {
	s.setDue(&s.open[0], false)
	s.open = slices.Delete(s.open, 0, 1)
}

// forgetGaps is for when everything will be asked for again.
func (s *asks) forgetGaps(store *reorder.Store) {
	for i := range s.open {
		s.setDue(&s.open[i], false)
	}
	s.early.Clear(store)
	s.ackedAhead, s.judgeAt, s.oldestRepeated, s.laterDropped = 0, clock.Never, false, false
}

func (s *asks) clear(store *reorder.Store) {
	s.forgetGaps(store)
	s.open, s.gapSince = s.open[:0], clock.Never
}

// askNext sends the request under the cursor, or its next piece, and moves on.
func (q *QP) askNext(w *wqe, now clock.Instant, turn *Turn) error {
	r := &q.req
	end := w.end()
	if r.Next < r.Highest {
		a := r.asks.holding(r.Next)
		if err := q.ask(r.cursor, a, r.Next, r.repeatsAs, now, turn); err != nil {
			return err
		}
		end = a.end
	} else {
		if w.Op == queue.OpRead && !q.GoBackN && !q.peer.lossless {
			end = min(end, r.Next+uint64(q.pieceLength(now, turn)))
		}
		a := ask{first: r.Next, end: end}
		if err := q.ask(r.cursor, &a, r.Next, congestion.Fresh, now, turn); err != nil {
			return err
		}
		r.asks.open = append(r.asks.open, a)
	}
	r.Next, r.Highest, r.unasked = end, max(r.Highest, end), 0
	if end == w.end() {
		r.cursor++
	}
	return nil
}

func (q *QP) pieceLength(now clock.Instant, turn *Turn) int {
	if !turn.Alone {
		return turn.granted
	}
	return min(q.peer.Fetches.Piece(now, int(q.attributes.MaxRdAtomic)), reorder.Reach)
}

// ask sends a request for an ask's responses from a sequence number on.
func (q *QP) ask(index uint32, a *ask, from uint64, kind congestion.Kind, now clock.Instant, turn *Turn) error {
	r := &q.req
	if err := q.transmit(index, from, a.end, true); err != nil {
		return err
	}
	r.asks.count++
	a.order, a.askedAt, a.repeated = r.asks.count, now, kind != congestion.Fresh
	r.asks.setDue(a, false)
	r.fetches.Sent(now, from, a.end, kind, turn.Share)
	r.recovery.Sent(now)
	turn.Steps--
	if !a.repeated || !q.GoBackN { // a whole READ that is not asked for again would go on arriving, in vain
		turn.Responses -= int(a.end - from)
	}
	return nil
}

// repeatAsk asks again for a part of the oldest request, without going back.
func (q *QP) repeatAsk(a *ask, from uint64, kind congestion.Kind, now clock.Instant, turn *Turn) error {
	r, s := &q.req, &q.req.asks
	if err := q.ask(r.oldest, a, from, kind, now, turn); err != nil {
		return err
	}
	s.oldestRepeated = true
	if s.early.DropFrom(&q.engine.early, psnOf(min(r.at(r.oldest).end(), r.Unacked+reorder.Reach+1))) {
		s.laterDropped = true
	}
	return nil
}
