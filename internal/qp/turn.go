package qp

import (
	"errors"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/queue"
)

// Turn is what one call to Request may send. It serves either WantsRequest or WantsFetch.
type Turn struct {
	// Steps are packets or local operations.
	Steps int
	// Responses makes it a turn for READs and atomics, which go on until they have asked for so many.
	Responses int
	// Alone lets one READ ask for more, as far as the path's window goes.
	Alone bool
	// Share is the client's part of that window.
	Share *congestion.Share

	granted int // the responses at first
}

func (t *Turn) allows(need Wants) bool {
	if need == WantsFetch {
		return t.Steps > 0 && t.Responses > 0
	}
	return t.Steps > 0 && t.granted == 0
}

func needOf(op queue.Op) Wants {
	if operations[op].class == answeredOp {
		return WantsFetch
	}
	return WantsRequest
}

// Request takes a turn. It wants another only if the turn or the wire stopped it. Otherwise it takes a doorbell, a
// response or a timer to let it go on.
func (q *QP) Request(now clock.Instant, turn Turn) (steps int, wants Wants) {
	r := &q.req
	if q.state >= queue.SendError {
		q.flushSends()
	}
	if q.state == queue.Error {
		q.flushReceives()
	}
	turn.granted = turn.Responses
	oldest, allowed := r.oldest, turn.Steps
	for q.sending() && !q.lostCQ && (r.mending() || q.mayGo()) {
		need := needOf(r.at(r.nextIndex()).Op)
		if !turn.allows(need) {
			wants = need
			break
		}
		if err := q.step(now, &turn); mustWait(err) {
			if errors.Is(err, ErrWireFull) {
				wants = need
			}
			break
		}
	}
	q.releaseSince(oldest)
	q.checkCQs()
	return allowed - turn.Steps, wants | FlightChanged | q.responderWants()
}

// nextIndex returns the request that the next step is for.
func (r *requester) nextIndex() uint32 {
	if r.mending() {
		return r.oldest
	}
	return r.cursor
}

func (q *QP) step(now clock.Instant, turn *Turn) error {
	r := &q.req
	if r.mending() {
		return q.mend(now, turn)
	}
	w := r.at(r.cursor)
	switch w.class() {
	case localOp:
		q.performLocal(w)
		turn.Steps--
		return nil
	case answeredOp:
		return q.askNext(w, now, turn)
	}
	if q.sendRun(w, now, turn) {
		return nil
	}
	return q.pushNext(w, now, turn)
}
