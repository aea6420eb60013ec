package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/recovery"
)

// oldestFlow returns the flow of the oldest packet in flight. There must be one.
func (r *requester) oldestFlow() *congestion.Flow {
	if r.at(r.oldest).class() == answeredOp {
		return &r.fetches
	}
	return &r.pushes
}

func (r *requester) path() recovery.Path {
	if r.Unacked == r.Highest {
		return recovery.Path{}
	}
	flow := r.oldestFlow()
	return recovery.Path{Patience: flow.Patience(), MovedAt: flow.MovedAt(r.Unacked)}
}

func (q *QP) takeSequenceNak(sequence uint64, now clock.Instant) {
	r := &q.req
	q.engine.Counters.PacketSeqErr++
	w, flow := r.at(r.oldest), r.oldestFlow()
	if q.mendsPieces() && sequence < w.end() {
		q.askForLostPiece(sequence, now)
		return
	}
	var action recovery.Action
	loss := congestion.Loss{Packets: 1}
	if q.GoBackN || w.class() != pushOp {
		action = r.recovery.GoBack(r.Flight)
	} else {
		path := &q.peer.Pushes
		gap := recovery.Gap{JustSent: flow.JustSent(now, r.Unacked), Extra: path.WorthRepeating(r.Count()), Twins: path.WorthTwins(r.Count())}
		action, loss = r.recovery.Nak(r.Flight, &q.peer.responder, gap)
	}
	if action != recovery.Continue {
		flow.Lost(now, r.Unacked, loss)
		flow.Stalled()
		q.news |= WantsRepair
	}
	q.recover(action, congestion.Repair, r.oldest, queue.RetryExceeded)
}

// tickRequester fires the requester's timers.
func (q *QP) tickRequester(now clock.Instant) {
	r := &q.req
	q.judgeGaps(now)
	if !q.sending() {
		return
	}
	action, timedOut := r.recovery.Tick(now, r.Flight, r.path())
	kind := congestion.Guess
	switch {
	case timedOut:
		q.Stats.Timeouts++
		q.engine.Counters.LocalAckTimeoutErr++
		q.news |= TimedOut
	case action == recovery.Resend:
		kind = congestion.Repair
		r.oldestFlow().Lost(now, r.Unacked, congestion.Unheard(r.Count()))
		r.oldestFlow().Gone()
		if q.mendsPieces() {
			q.askForAllMissing()
			return
		}
	}
	q.recover(action, kind, r.oldest, queue.RetryExceeded)
}

// recover does what the policy says. Giving up fails the request at an index with a status.
func (q *QP) recover(action recovery.Action, kind congestion.Kind, index uint32, status queue.Status) {
	switch action {
	case recovery.Resend:
		q.goBack(kind)
	case recovery.Repair:
		q.engine.Counters.SelectiveRepairs++
		q.req.clipRepair()
	case recovery.GiveUp:
		q.failRequest(index, &RequestFailure{Status: status})
	}
}

// goBack sends everything again from the oldest packet.
func (q *QP) goBack(kind congestion.Kind) {
	r := &q.req
	r.rewind()
	r.repeatsAs = kind
	r.asks.forgetGaps(&q.engine.early)
}

func (r *requester) rewind() { r.Next, r.cursor, r.unasked = r.Unacked, r.oldest, 0 }

// mending reports whether packets behind the cursor must go again before it moves on.
func (r *requester) mending() bool {
	return r.recovery.ProbeDue() || r.recovery.Repairing() || r.asks.due > 0
}

func (q *QP) mend(now clock.Instant, turn *Turn) (err error) {
	r := &q.req
	switch {
	case r.asks.due > 0:
		err = q.askForMissing(now, turn)
	case r.recovery.Repairing() && !r.recovery.ProbeDue(): // a repair that fills the window asks for no answer
		err = q.repair(now, turn)
	default:
		err = q.probe(now, turn)
	}
	if err != nil && !mustWait(err) { // the cursor must meet the failure
		r.recovery.Rewound()
		q.goBack(congestion.Guess)
	}
	return err
}

func (q *QP) probe(now clock.Instant, turn *Turn) (err error) {
	r := &q.req
	if r.at(r.oldest).class() == answeredOp {
		err = q.repeatAsk(&r.asks.open[0], r.Unacked, congestion.Guess, now, turn)
	} else if err = q.transmit(r.oldest, r.Unacked, r.Unacked+1, true); err == nil {
		r.pushes.Sent(now, r.Unacked, r.Unacked+1, congestion.Guess, turn.Share)
		turn.Steps--
	}
	if err == nil {
		q.engine.Counters.Probes++
		r.recovery.Probed(now)
	}
	return err
}

// clipRepair stops a repair short of a READ or an atomic, which would be answered again.
func (r *requester) clipRepair() {
	missing := &r.recovery.Missing
	for index := r.oldest; r.at(index).end() < missing.End; index++ {
		if r.at(index+1).class() != pushOp {
			missing.End = r.at(index).end()
		}
	}
}

// repair sends what the peer is missing. Only its last packet asks for an ACK, since the answer is the NAK for the
// next gap.
func (q *QP) repair(now clock.Instant, turn *Turn) error {
	r := &q.req
	missing := &r.recovery.Missing
	for index := r.holder(missing.First); missing.First < missing.End && turn.Steps > 0; missing.First++ {
		if missing.First == r.at(index).end() {
			index++
		}
		if err := q.sendMissing(index, now, turn); err != nil {
			return err
		}
		r.recovery.Sent(now)
		turn.Steps--
		if r.recovery.NeedsTwin(r.Flight) {
			_ = q.sendMissing(index, now, turn) // the repair does without it
		}
	}
	return nil
}

// sendMissing sends the first missing packet, which belongs to the request at an index.
func (q *QP) sendMissing(index uint32, now clock.Instant, turn *Turn) error {
	r := &q.req
	missing := r.recovery.Missing
	after := missing.First + 1
	if err := q.transmit(index, missing.First, after, after == missing.End); err != nil {
		return err
	}
	r.pushes.Sent(now, missing.First, after, congestion.Repair, turn.Share)
	return nil
}

// holder returns the index of the request that an outstanding packet belongs to.
func (r *requester) holder(sequence uint64) uint32 {
	index := r.oldest
	for r.at(index).end() <= sequence {
		index++
	}
	return index
}

func (q *QP) takeNak(syndrome bth.Syndrome, sequence uint64, now clock.Instant) {
	r := &q.req
	switch {
	case syndrome == bth.NakSequence:
		q.takeSequenceNak(sequence, now)
	case syndrome.IsRNR():
		q.engine.Counters.RNRNakRetryErr++
		r.pushes.Refused()
		r.fetches.Refused()
		q.recover(r.recovery.RNRNak(now, syndrome.RNRWait()), congestion.Repair, r.holder(sequence), queue.RNRRetryExceeded)
	default:
		q.failRequest(r.holder(sequence), nakFailure(syndrome))
	}
}
