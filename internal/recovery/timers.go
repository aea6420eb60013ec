package recovery

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	minProbeDelay   = 150 * time.Microsecond
	firstProbeDelay = time.Millisecond // until a round trip is measured
	maxProbeBackoff = 20
	// After so many flights in a row with no answer before a probe, the first waits twice as long. Each probe spoils
	// a round trip, so on a path that has grown longer none would ever be taken.
	flightsPerBackoff = 4
	// timeoutStretch is how much later than its attribute says the specification lets an ACK time-out come.
	timeoutStretch = 4
)

// Path is what the path knows of the oldest packet's chances.
type Path struct {
	// Patience is how long an answer can take, or zero if that is not known.
	Patience time.Duration
	// MovedAt is when a packet ahead of it last arrived, if none behind it has. Waiting in a queue is not silence.
	MovedAt clock.Instant
}

// timers run only while packets that have left are unanswered.
type timers struct {
	silentSince clock.Instant
	inRNRWait   bool
	waitUntil   clock.Instant

	// A probe repeats the oldest packet after a short silence, so that a lost NAK or tail does not cost
	// the ACK time-out. It uses no retry. A peer that has never answered gets none.
	heard       bool
	silent      bool // a timer has fired since the peer was last heard
	probeDue    bool
	probeHelped bool
	backoff     uint8
	probedAt    clock.Instant
	probedBelow uint64 // what was in flight at the last probe or repair

	flightProbed  bool
	probedFlights uint8 // in a row
}

func (t *timers) hear() {
	t.heard, t.silent, t.backoff = true, false, t.probedFlights/flightsPerBackoff
}

// countProbed follows progress, which may have answered the last packet in flight.
func (t *timers) countProbed(all bool) {
	if t.flightProbed && all {
		t.probedFlights = min(t.probedFlights+1, maxProbeBackoff*flightsPerBackoff)
	} else {
		t.probedFlights = 0
	}
	t.flightProbed = false
}

// Heard reports whether the peer has ever answered.
func (t *timers) Heard() bool { return t.heard }

// Silent reports whether its answer is overdue.
func (t *timers) Silent() bool { return t.silent }

// ProbeDue reports whether a Probe is waiting to leave.
func (t *timers) ProbeDue() bool { return t.probeDue }

// Probed says that it has left.
func (t *timers) Probed(now clock.Instant) { t.probeDue, t.probedAt, t.flightProbed = false, now, true }

// restartTimers counts silence from now.
func (t *timers) restartTimers(now clock.Instant) { t.silentSince, t.probedAt = now, now }

// stopTimers is for when nothing is in flight. The next packet starts them, however long it must wait
// for its turn.
func (t *timers) stopTimers() { t.silentSince = clock.Never }

// Alive is for a response that is of use, though it leaves the oldest packet missing.
func (t *timers) Alive(now clock.Instant) {
	t.hear()
	if t.silentSince != clock.Never {
		t.restartTimers(now)
	}
}

func (p *Policy) timeoutAt(path Path) clock.Instant {
	timeout := p.limits.AckTimeout
	return max(p.silentSince, path.MovedAt).Add(min(max(timeout, path.Patience), timeoutStretch*timeout))
}

func (p *Policy) probeAt(path Path) clock.Instant {
	if !p.heard || p.probeDue {
		return clock.Never
	}
	delay := max(minProbeDelay, path.Patience)
	if path.Patience == 0 {
		delay = firstProbeDelay
	}
	return max(p.probedAt, path.MovedAt).Add(min(delay, time.Hour) << p.backoff)
}

// Deadline is when Tick is due. Afterwards it is later than now.
func (p *Policy) Deadline(path Path) clock.Instant {
	switch {
	case p.inRNRWait:
		return p.waitUntil
	case p.silentSince == clock.Never, p.limits.AckTimeout == 0:
		return clock.Never
	}
	return min(p.timeoutAt(path), p.probeAt(path))
}

// Tick fires the timer that is due, if any.
func (p *Policy) Tick(now clock.Instant, f Flight, path Path) (action Action, timedOut bool) {
	switch {
	case now < p.Deadline(path):
		return Continue, false
	case p.inRNRWait:
		p.inRNRWait = false
		p.stopTimers()
		return Continue, false
	case now >= p.timeoutAt(path):
		action = p.retry()
		// A long flight may still be in a slow port's queue, which its repeat would fill. The last try sends all, for
		// a peer that acknowledges only whole messages.
		p.silent, p.holding = true, f.Highest-f.Unacked > MinWindow && p.retries > 0
		return action, true
	case p.probeHelped:
		// The peer answered a probe and fell silent again: it has none of the rest.
		return p.resend(), false
	}
	p.silent, p.probeDue, p.probedBelow, p.backoff = true, true, f.Next, min(p.backoff+1, maxProbeBackoff)
	return Probe, false
}
