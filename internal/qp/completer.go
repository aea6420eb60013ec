package qp

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/queue"
)

var (
	errResponseKind   = errors.New("the response is of another kind than the request")
	errResponseLength = errors.New("the READ response has the wrong length")
)

// gap tracks the responses that arrive past a lost one.
type gap struct {
	open     bool
	passes   uint8
	latest   uint64
	furthest uint64
}

// freePasses bounds the rewinds, at one gap, that use no retry.
const freePasses = 3

// takeResponse handles an ACK, a NAK, a READ response or an atomic's answer.
func (q *QP) takeResponse(p *bth.Packet, now clock.Instant) {
	r := &q.req
	sequence := r.unacked + uint64(p.PSN().Since(psnOf(r.unacked)))
	if sequence >= r.highest {
		q.engine.Counters.StaleResponse++
		return
	}
	r.heard = true
	oldest := r.oldest
	switch syndrome := p.AETH().Syndrome; {
	case !syndrome.IsAck():
		q.takeNak(syndrome, sequence, now)
	case p.Opcode() == bth.Acknowledge:
		if !q.acknowledge(sequence+1, now) {
			q.impliedNak(sequence, now)
		}
	case q.acknowledge(sequence, now):
		q.takeAnswer(p, now)
	default:
		q.impliedNak(sequence, now)
	}
	if r.oldest != oldest {
		q.Sends.Release(r.oldest)
		q.checkDrained()
	}
}

// acknowledge completes what lies before a sequence number. It reports false if it had to stop at a
// request whose own response is missing.
func (q *QP) acknowledge(before uint64, now clock.Instant) bool {
	r := &q.req
	reached := r.unacked
	for reached < before {
		w := r.at(r.oldest)
		if w.class() == answeredOp {
			break
		}
		if reached = min(w.end(), before); reached == w.end() {
			q.completeOldest(queue.Success)
		}
	}
	if reached > r.unacked {
		q.advance(reached, now)
	}
	return reached == before
}

// impliedNak asks again, once for each gap, for a response that a later one has overtaken.
func (q *QP) impliedNak(sequence uint64, now clock.Instant) {
	r := &q.req
	g := &r.gap
	q.engine.Counters.StaleResponse++
	switch {
	case !g.open:
		*g = gap{open: true, furthest: sequence}
		q.engine.Counters.ImpliedNakSeqErr++
		if r.next > r.unacked {
			q.retry()
		}
	case r.next == r.unacked: // the repeat has yet to leave
	case sequence > g.furthest:
		// The peer is still sending the stale answer, and will come to the repeat.
		g.furthest = sequence
		q.restartTimers(now)
	case sequence < g.latest && g.passes < freePasses:
		// The answer has begun again, and has lost its first packet again.
		g.passes++
		r.rewind()
	}
	g.latest = sequence
}

func (q *QP) takeNak(syndrome bth.Syndrome, sequence uint64, now clock.Instant) {
	r := &q.req
	counters := &q.engine.Counters
	q.acknowledge(sequence, now)
	switch {
	case syndrome == bth.NakSequence:
		counters.PacketSeqErr++
		// With nothing resent since the last rewind this NAK is an echo; Soft-RoCE sends one after each RNR NAK.
		if r.next > r.unacked {
			q.retry()
		}
	case syndrome.IsRNR():
		counters.RNRNakRetryErr++
		q.rest(syndrome, sequence, now)
	default:
		q.failRequest(r.holder(sequence), nakFailure(syndrome))
	}
}

func (q *QP) rest(syndrome bth.Syndrome, sequence uint64, now clock.Instant) {
	r := &q.req
	switch {
	case r.resting:
		return
	case q.attributes.RNRRetry == RetryForever:
	case r.rnrRetries == 0:
		q.failRequest(r.holder(sequence), &RequestFailure{Status: queue.RNRRetryExceeded})
		return
	default:
		r.rnrRetries--
	}
	r.rewind()
	r.retries, r.backoff = q.attributes.Retry, 0 // the peer is alive, however long it stays unready
	r.resting, r.restUntil = true, now.Add(syndrome.RNRWait())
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

// takeAnswer places the response that is next in sequence.
func (q *QP) takeAnswer(p *bth.Packet, now clock.Instant) {
	r := &q.req
	w := r.at(r.oldest)
	mtu := uint32(q.attributes.MTU)
	offset := uint32(r.unacked-w.first) * mtu
	last := r.unacked+1 == w.end()

	payload := p.Payload
	var cause error
	switch {
	case w.class() != answeredOp || w.isAtomic() != p.Traits.Any(bth.IsAtomic):
		cause = errResponseKind
	case w.isAtomic():
		payload = binary.NativeEndian.AppendUint64(q.engine.headers[:0], p.AtomicAck())
	// A resumed READ may go on with Middle or start again with First, so only its end is checked.
	case len(payload) != int(min(w.length-offset, mtu)) || p.Traits.Any(bth.Ends) != last:
		if cause = q.mtuMismatch(p); cause == nil {
			cause = errResponseLength
		}
	}
	if cause != nil {
		q.failRequest(r.oldest, &RequestFailure{queue.BadResponse, cause})
		return
	}
	if err := q.engine.scatter(q.user(), q.Sends.Segments(r.oldest, &w.Send), offset, payload, last); err != nil {
		q.failRequest(r.oldest, &RequestFailure{queue.LocalProtectionError, err})
		return
	}
	q.Stats.ReceivedBytes += uint64(len(payload))
	if last {
		r.awaiting--
		q.completeOldest(queue.Success)
	}
	q.advance(r.unacked+1, now)
}
