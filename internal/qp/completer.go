package qp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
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
	syndrome, isAck := a.AETH().Syndrome, a.Opcode() == bth.Acknowledge
	if sequence >= r.Highest {
		if !isAck { // a second copy, which has had its place in the window
			sequence -= uint64(bth.MaxPSN) + 1
			r.fetches.Arrived(now, sequence, sequence+1)
		}
		return drop.StaleResponse
	}
	defer q.releaseSince(r.oldest)
	done := sequence
	if isAck && syndrome.IsAck() {
		done++
	}
	inOrder := q.acknowledge(done, now, !syndrome.IsAck())
	switch {
	case !syndrome.IsAck():
		q.takeNak(syndrome, sequence, now)
	case !inOrder:
		return q.takeEarlyResponse(a, sequence, now)
	case !isAck:
		return q.takeDueResponse(a, now)
	}
	return drop.None
}

func (q *QP) takeDueResponse(a *Arrival, now clock.Instant) drop.Reason {
	r := &q.req
	if r.asks.gapSince != clock.Never && len(r.asks.open) > 0 {
		q.noteGapFilled(now)
	}
	dropped := q.takeAnswer(a, now, true)
	if r.asks.early.Len() > 0 || r.asks.ackedAhead != 0 {
		q.placeKept(now)
	}
	return dropped
}

// acknowledge completes what lies before a sequence number. It reports false if it had to stop at a
// request whose own response is missing. Late says that the peer may have had those packets for a while.
func (q *QP) acknowledge(before uint64, now clock.Instant, late bool) bool {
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
		r.pushes.Acked(now, int(reached-r.Unacked), reached, late)
		q.advance(reached, now, &q.peer.Pushes)
	}
	return reached == before
}

// advance records that every packet before a sequence number is done.
func (q *QP) advance(to uint64, now clock.Instant, path *congestion.Window) {
	r := &q.req
	progress := recovery.Progress{Packets: to - r.Unacked, LargestWindow: path.Span()}
	if q.GoBackN {
		progress.LargestWindow = min(progress.LargestWindow, recovery.MaxWindow)
	}
	q.Stats.AckedPackets += progress.Packets
	r.Unacked = to
	if r.Next <= to {
		r.rewind()
	}
	q.news |= r.watch.sawAck(to)
	r.recovery.Acked(now, r.Flight, progress, &q.peer.responder)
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

// takeAnswer places the response that is next in sequence, or a run of them. It has just arrived, or was kept.
func (q *QP) takeAnswer(a *Arrival, now clock.Instant, arrived bool) drop.Reason {
	r := &q.req
	w := r.at(r.oldest)
	offset := uint32(r.Unacked-w.first) * uint32(q.attributes.MTU)
	end := w.end()
	if w.class() == answeredOp {
		end = r.asks.open[0].end
	}
	last := r.Unacked+1 == end
	a.Count = max(1, min(a.Count, int(end-r.Unacked)-1)) // a run leaves something for the Last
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
		r.clearFlows()
		q.goBack(congestion.Guess)
		return drop.OutOfBuffer
	case err != nil:
		q.failRequest(r.oldest, &RequestFailure{queue.LocalProtectionError, err})
		return drop.None
	}
	q.Stats.ReceivedBytes += uint64(data.length())
	after := r.Unacked + uint64(a.Count)
	if arrived {
		r.fetches.Arrived(now, r.Unacked, after)
	}
	if last {
		r.asks.closeOldest()
	}
	if after == w.end() {
		q.completeOldest(queue.Success)
	}
	q.advance(after, now, &q.peer.Fetches)
	if after == w.end() {
		q.followAnswered()
	}
	return drop.None
}

// followAnswered lets the requests behind a READ or an atomic go on.
func (q *QP) followAnswered() {
	r := &q.req
	if r.asks.laterDropped {
		r.recovery.Rewound()
		q.goBack(congestion.Repair)
	}
	r.asks.oldestRepeated = false
	if len(r.asks.open) == 0 {
		r.fetches.Clear()
	}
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
