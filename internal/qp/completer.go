package qp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/recovery"
)

// bufferWait is how long a requester waits before it asks again for a response whose buffer was not ready.
const bufferWait = time.Millisecond

var (
	errResponseKind   = errors.New("the response is of another kind than the request")
	errResponseLength = errors.New("the READ response has the wrong length")
)

// takeResponse handles an ACK, a NAK, a READ response or an atomic's answer.
func (q *QP) takeResponse(a *Arrival, now clock.Instant) drop.Reason {
	r := &q.req
	sequence := r.Unacked + uint64(a.PSN().Since(psnOf(r.Unacked)))
	if sequence >= r.Highest {
		return drop.StaleResponse
	}
	defer q.releaseSince(r.oldest)
	syndrome, isAck := a.AETH().Syndrome, a.Opcode() == bth.Acknowledge
	done := sequence
	if isAck && syndrome.IsAck() {
		done++
	}
	inOrder := q.acknowledge(done, now)
	switch {
	case !syndrome.IsAck():
		q.takeNak(syndrome, sequence, now)
	case !inOrder:
		action, newGap := r.recovery.Overtaken(now, r.Flight, sequence)
		if newGap {
			q.engine.Counters.ImpliedNakSeqErr++
		}
		q.recover(action, r.oldest, queue.RetryExceeded)
		return drop.StaleResponse
	case !isAck:
		return q.takeAnswer(a, now)
	}
	return drop.None
}

// acknowledge completes what lies before a sequence number. It reports false if it had to stop at a
// request whose own response is missing.
func (q *QP) acknowledge(before uint64, now clock.Instant) bool {
	r := &q.req
	reached := r.Unacked
	for reached < before {
		w := r.at(r.oldest)
		if w.class() == answeredOp {
			break
		}
		reached = min(w.end(), before)
		if reached == w.end() {
			q.completeOldest(queue.Success)
		}
	}
	if reached > r.Unacked {
		q.advance(reached, now)
	}
	return reached == before
}

// advance records that every packet before a sequence number is done.
func (q *QP) advance(to uint64, now clock.Instant) {
	r := &q.req
	acked := to - r.Unacked
	q.Stats.AckedPackets += acked
	r.Unacked = to
	if r.Next <= to {
		r.rewind()
	}
	if r.watched != 0 && to >= r.watched {
		r.watched, q.news = 0, q.news|WatchedDelivered
	}
	r.recovery.Acked(now, r.Flight, acked)
}

func (r *requester) rewind() { r.Next, r.cursor, r.unasked = r.Unacked, r.oldest, 0 }

func (q *QP) takeNak(syndrome bth.Syndrome, sequence uint64, now clock.Instant) {
	r := &q.req
	switch {
	case syndrome == bth.NakSequence:
		q.engine.Counters.PacketSeqErr++
		q.recover(r.recovery.Nak(r.Flight), r.oldest, queue.RetryExceeded)
	case syndrome.IsRNR():
		q.engine.Counters.RNRNakRetryErr++
		q.recover(r.recovery.RNRNak(now, syndrome.RNRWait()), r.holder(sequence), queue.RNRRetryExceeded)
	default:
		q.failRequest(r.holder(sequence), nakFailure(syndrome))
	}
}

// recover does what the policy says. Giving up fails the request at an index with a status.
func (q *QP) recover(action recovery.Action, index uint32, status queue.Status) {
	r := &q.req
	switch action {
	case recovery.Resend:
		r.rewind()
	case recovery.GiveUp:
		q.failRequest(index, &RequestFailure{Status: status})
	case recovery.Probe:
		if q.transmit(r.oldest, r.Unacked, true) == nil {
			q.engine.Counters.Probes++
		} else if r.at(r.oldest).failure != nil {
			r.rewind() // so that the cursor meets the failure
			r.recovery.Rewound()
		}
	}
}

// Deadline returns when Tick must run next.
func (q *QP) Deadline() clock.Instant {
	if !q.sending() {
		return clock.Never
	}
	return q.req.recovery.Deadline()
}

// Tick fires the timer that is due, if any. Afterwards the deadline is later than now.
func (q *QP) Tick(now clock.Instant) Wants {
	if r := &q.req; q.sending() {
		action, timedOut := r.recovery.Tick(now, r.Flight)
		if timedOut {
			q.Stats.Timeouts++
			q.engine.Counters.LocalAckTimeoutErr++
			q.news |= TimedOut
		}
		q.recover(action, r.oldest, queue.RetryExceeded)
		q.checkCQs()
	}
	return q.Wants()
}

// RoundTrip returns the smoothed time from a request to its answer, or zero before the first.
func (q *QP) RoundTrip() time.Duration {
	if !q.sending() {
		return 0
	}
	return q.req.recovery.RoundTrip()
}

// holder returns the index of the request that an outstanding packet belongs to.
func (r *requester) holder(sequence uint64) uint32 {
	index := r.oldest
	for r.at(index).end() <= sequence {
		index++
	}
	return index
}

func nakFailure(syndrome bth.Syndrome) *RequestFailure {
	switch syndrome {
	case bth.NakInvalidRequest:
		return &RequestFailure{Status: queue.RemoteInvalidRequest}
	case bth.NakRemoteAccess:
		return &RequestFailure{Status: queue.RemoteAccessError}
	case bth.NakRemoteOperational:
		return &RequestFailure{Status: queue.RemoteOperationError}
	default:
		return &RequestFailure{queue.BadResponse, fmt.Errorf("the peer sent %v", syndrome)}
	}
}

// takeAnswer places the response that is next in sequence, or a run of them.
func (q *QP) takeAnswer(a *Arrival, now clock.Instant) drop.Reason {
	r := &q.req
	w := r.at(r.oldest)
	offset := uint32(r.Unacked-w.first) * uint32(q.attributes.MTU)
	last := r.Unacked+1 == w.end()
	a.Count = max(1, min(a.Count, int(w.end()-r.Unacked)-1)) // a run leaves something for the Last
	if cause := q.checkAnswer(w, &a.Packet, offset, last); cause != nil {
		a.Count = 1
		q.failRequest(r.oldest, &RequestFailure{queue.BadResponse, cause})
		return drop.None
	}
	data := a
	if w.isAtomic() {
		original := binary.NativeEndian.AppendUint64(q.engine.headers[:0], a.AtomicAck())
		data = &Arrival{Packet: bth.Packet{Traits: bth.Ends, Payload: original}, Count: 1}
	}
	switch err := q.scatter(q.user(), q.Sends.Segments(r.oldest, &w.Send), offset, data, &r.last); {
	case errors.Is(err, mr.ErrNotReady):
		r.recovery.Pause(now, bufferWait)
		r.rewind()
		return drop.OutOfBuffer
	case err != nil:
		q.failRequest(r.oldest, &RequestFailure{queue.LocalProtectionError, err})
		return drop.None
	}
	q.Stats.ReceivedBytes += uint64(data.length())
	if last {
		r.awaiting--
		q.completeOldest(queue.Success)
	}
	q.advance(r.Unacked+uint64(a.Count), now)
	return drop.None
}

func (q *QP) checkAnswer(w *wqe, p *bth.Packet, offset uint32, last bool) error {
	switch {
	case w.class() != answeredOp || w.isAtomic() != p.Traits.Any(bth.IsAtomic):
		return errResponseKind
	case w.isAtomic():
		return nil
	// A resumed READ may go on with Middle or start again with First, so only its end is checked.
	case len(p.Payload) != int(min(w.length-offset, uint32(q.attributes.MTU))) || p.Traits.Any(bth.Ends) != last:
		return cmp.Or(q.mtuMismatch(p), errResponseLength)
	}
	return nil
}
