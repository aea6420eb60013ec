package qp

import (
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/queue"
)

// The send window, in packets. Software peers and copy-mode rings drop bursts that a card would take,
// and go-back-N repeats all that was in flight.
const (
	InitialWindow = 64
	MinWindow     = 16
	MaxWindow     = 512

	ackedPerGrowth = 8
	askEvery       = 64 // Soft-RoCE acknowledges only when asked
)

const (
	minProbeDelay   = 150 * time.Microsecond
	firstProbeDelay = time.Millisecond // until a round trip is measured
	maxProbeBackoff = 20
)

// recovery notices loss, and paces the requester by it.
type recovery struct {
	window uint32
	growth uint32

	retries    uint8
	rnrRetries uint8
	retryAt    clock.Instant // the ACK time-out
	resting    bool          // waiting out an RNR NAK
	restUntil  clock.Instant

	// A probe repeats the oldest packet after a short silence, so that a lost NAK or tail does not cost
	// the ACK time-out. It uses no retry. A peer that has never answered gets none.
	heard       bool
	probeAt     clock.Instant
	backoff     uint8
	probedBelow uint64 // what was in flight at the last probe
	probeHelped bool

	timing   uint64 // one past the packet whose round trip is being timed, or zero
	timedAt  clock.Instant
	rtt      time.Duration
	variance time.Duration

	gap gap
}

func newRecovery() recovery {
	return recovery{window: InitialWindow, retryAt: clock.Never, probeAt: clock.Never}
}

func (r *recovery) reloadRetries(a *Attributes) { r.retries, r.rnrRetries = a.Retry, a.RNRRetry }

func (r *recovery) probeDelay() time.Duration {
	if r.rtt == 0 {
		return firstProbeDelay << r.backoff
	}
	return max(minProbeDelay, 2*r.rtt+4*r.variance) << r.backoff
}

// restartTimers counts silence from now.
func (q *QP) restartTimers(now clock.Instant) {
	r := &q.req
	if q.attributes.Timeout == 0 {
		return
	}
	r.retryAt = now.Add(q.attributes.ackTimeout())
	if r.heard {
		r.probeAt = now.Add(r.probeDelay())
	}
}

// stopTimers is for when nothing is in flight. The next packet starts them, however long it must wait
// for its turn.
func (r *recovery) stopTimers() { r.retryAt, r.probeAt = clock.Never, clock.Never }

// noteSent runs before the requester moves past the packet that it has sent.
func (q *QP) noteSent(now clock.Instant, asked bool) {
	r := &q.req
	if r.retryAt == clock.Never {
		q.restartTimers(now)
	}
	if !asked {
		r.unasked++
		return
	}
	r.unasked = 0
	if r.timing == 0 && r.next >= r.highest {
		r.timing, r.timedAt = r.next+1, now
	}
}

// advance records that every packet before a sequence number is done.
func (q *QP) advance(to uint64, now clock.Instant) {
	r := &q.req
	acked := to - r.unacked
	q.Stats.AckedPackets += acked
	r.unacked = to
	if r.next <= to {
		r.next, r.cursor, r.unasked = to, r.oldest, 0
	}

	r.growth += uint32(min(acked, MaxWindow))
	r.window, r.growth = min(r.window+r.growth/ackedPerGrowth, MaxWindow), r.growth%ackedPerGrowth
	if r.timing != 0 && to >= r.timing {
		r.sample(now.Sub(r.timedAt))
	}
	r.reloadRetries(&q.attributes)
	r.probeHelped, r.gap, r.resting = to < r.probedBelow, gap{}, false
	if r.next > to {
		q.restartTimers(now)
	} else {
		r.stopTimers()
	}
}

// RoundTrip returns the smoothed time from a request to its answer, or zero before the first.
func (q *QP) RoundTrip() time.Duration { return q.req.rtt }

// sample smooths the round trip as TCP does (RFC 6298). As there, only a sample ends a back-off: each probe spoils
// one, so on a path that has grown longer none would ever be taken.
func (r *recovery) sample(rtt time.Duration) {
	r.timing, r.backoff = 0, 0
	if r.rtt == 0 {
		r.rtt, r.variance = max(rtt, 1), rtt/2
		return
	}
	r.variance += ((r.rtt - rtt).Abs() - r.variance) / 4
	r.rtt += (rtt - r.rtt) / 8
}

// rewind goes back to the oldest unacknowledged packet.
func (r *requester) rewind() {
	r.next, r.cursor, r.unasked = r.unacked, r.oldest, 0
	r.window, r.growth = max(r.window/2, MinWindow), 0
	r.timing, r.probedBelow, r.probeHelped = 0, 0, false
	r.stopTimers()
}

// retry rewinds at the cost of one retry.
func (q *QP) retry() {
	r := &q.req
	if r.retries == 0 {
		q.failRequest(r.oldest, &RequestFailure{Status: queue.RetryExceeded})
		return
	}
	r.retries--
	r.rewind()
}

// Deadline returns when Tick must run next.
func (q *QP) Deadline() clock.Instant {
	r := &q.req
	switch {
	case q.Transport != bth.RC || !q.sending():
		return clock.Never
	case r.resting:
		return r.restUntil
	}
	return min(r.retryAt, r.probeAt)
}

// Tick fires the timer that is due, if any. Afterwards the deadline is later than now.
func (q *QP) Tick(now clock.Instant) {
	r := &q.req
	switch {
	case now < q.Deadline():
	case r.resting:
		r.resting = false
	case now >= r.retryAt:
		q.Stats.Timeouts++
		q.engine.Counters.LocalAckTimeoutErr++
		q.retry()
	case r.probeHelped:
		// The peer answered a probe and fell silent again: it has discarded the rest.
		r.rewind()
	default:
		r.backoff = min(r.backoff+1, maxProbeBackoff)
		r.probeAt, r.probedBelow, r.timing = now.Add(r.probeDelay()), r.next, 0
		if q.transmit(r.oldest, r.unacked, true) == nil {
			q.engine.Counters.Probes++
		} else if r.at(r.oldest).failure != nil {
			r.rewind() // so that the cursor meets the failure
		}
	}
	q.checkCQs()
}
