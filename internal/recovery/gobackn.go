package recovery

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

// The send window, in packets. Software peers and copy-mode rings drop bursts that a card would take,
// and go-back-N repeats all that was in flight.
const (
	InitialWindow = 64
	MinWindow     = 16
	MaxWindow     = 512

	ackedPerGrowth = 8
)

const (
	minProbeDelay   = 150 * time.Microsecond
	firstProbeDelay = time.Millisecond // until a round trip is measured
	maxProbeBackoff = 20
	// freePasses bounds the rewinds, at one gap, that use no retry.
	freePasses = 3
)

// goBackN sends everything again from the first packet that is missing.
type goBackN struct {
	limits         Limits
	window, growth uint32

	retries    uint8
	rnrRetries int8
	inRNRWait  bool
	retryAt    clock.Instant // the ACK time-out, or the end of the RNR wait

	// A probe repeats the oldest packet after a short silence, so that a lost NAK or tail does not cost
	// the ACK time-out. It uses no retry. A peer that has never answered gets none.
	heard       bool
	probeHelped bool
	backoff     uint8
	probeAt     clock.Instant
	probedBelow uint64 // what was in flight at the last probe

	timed         uint64 // one past the packet whose round trip is being timed, or zero
	timedAt       clock.Instant
	rtt, variance time.Duration

	gap gap
}

// gap tracks the responses that arrive past a lost one.
type gap struct {
	open             bool
	passes           uint8
	latest, furthest uint64
}

// NewGoBackN returns the policy that every RoCE responder expects.
func NewGoBackN(limits Limits) Policy {
	g := &goBackN{window: InitialWindow}
	g.SetLimits(limits)
	g.stopTimers()
	return g
}

func (g *goBackN) SetLimits(limits Limits) {
	g.limits, g.retries, g.rnrRetries = limits, limits.Retries, limits.RNRRetries
}

func (g *goBackN) Window() int {
	if g.inRNRWait {
		return 0
	}
	return int(g.window)
}

func (g *goBackN) RoundTrip() time.Duration { return g.rtt }

func (g *goBackN) probeDelay() time.Duration {
	if g.rtt == 0 {
		return firstProbeDelay << g.backoff
	}
	return max(minProbeDelay, 2*g.rtt+4*g.variance) << g.backoff
}

// restartTimers counts silence from now.
func (g *goBackN) restartTimers(now clock.Instant) {
	if g.limits.AckTimeout == 0 {
		g.stopTimers()
		return
	}
	g.retryAt = now.Add(g.limits.AckTimeout)
	if g.heard {
		g.probeAt = now.Add(g.probeDelay())
	}
}

// stopTimers is for when nothing is in flight. The next packet starts them, however long it must wait
// for its turn.
func (g *goBackN) stopTimers() { g.retryAt, g.probeAt = clock.Never, clock.Never }

func (g *goBackN) Sent(now clock.Instant, f Flight, asksForAck bool) {
	if g.retryAt == clock.Never {
		g.restartTimers(now)
	}
	if asksForAck && g.timed == 0 && f.Next >= f.Highest {
		g.timed, g.timedAt = f.Next+1, now
	}
}

func (g *goBackN) Acked(now clock.Instant, f Flight, count uint64) {
	g.growth += uint32(min(count, MaxWindow))
	g.window, g.growth = min(g.window+g.growth/ackedPerGrowth, MaxWindow), g.growth%ackedPerGrowth
	if g.timed != 0 && f.Unacked >= g.timed {
		g.sample(now.Sub(g.timedAt))
	}
	g.SetLimits(g.limits)
	g.heard, g.probeHelped, g.gap, g.inRNRWait = true, f.Unacked < g.probedBelow, gap{}, false
	if f.Count() > 0 {
		g.restartTimers(now)
	} else {
		g.stopTimers()
	}
}

// sample smooths the round trip as TCP does (RFC 6298). As there, only a sample ends a back-off: each probe spoils
// one, so on a path that has grown longer none would ever be taken.
func (g *goBackN) sample(rtt time.Duration) {
	g.timed, g.backoff = 0, 0
	if g.rtt == 0 {
		g.rtt, g.variance = max(rtt, 1), rtt/2
		return
	}
	g.variance += ((g.rtt - rtt).Abs() - g.variance) / 4
	g.rtt += (rtt - g.rtt) / 8
}

func (g *goBackN) Rewound() {
	g.window, g.growth = max(g.window/2, MinWindow), 0
	g.timed, g.probedBelow, g.probeHelped = 0, 0, false
	g.stopTimers()
}

func (g *goBackN) resend() Action {
	g.Rewound()
	return Resend
}

// retry is resend at the cost of one retry.
func (g *goBackN) retry() Action {
	if g.retries == 0 {
		return GiveUp
	}
	g.retries--
	return g.resend()
}

func (g *goBackN) Nak(f Flight) Action {
	g.heard = true
	// With nothing sent since the last rewind this NAK is an echo; Soft-RoCE sends one after each RNR NAK.
	if f.Count() == 0 {
		return Continue
	}
	return g.retry()
}

func (g *goBackN) RNRNak(now clock.Instant, wait time.Duration) Action {
	switch {
	case g.inRNRWait:
		return Continue
	case g.rnrRetries == 0:
		return GiveUp
	case g.rnrRetries > 0:
		g.rnrRetries--
	}
	g.wait(now, wait)
	return Resend
}

func (g *goBackN) Pause(now clock.Instant, wait time.Duration) {
	g.gap = gap{}
	g.wait(now, wait)
}

func (g *goBackN) wait(now clock.Instant, wait time.Duration) {
	g.Rewound()
	g.heard, g.retries, g.backoff = true, g.limits.Retries, 0 // the peer is alive, however long it stays unready
	g.inRNRWait, g.retryAt = true, now.Add(wait)
}

// Overtaken asks again once for each gap.
func (g *goBackN) Overtaken(now clock.Instant, f Flight, sequence uint64) (action Action, newGap bool) {
	g.heard, newGap = true, !g.gap.open
	switch {
	case newGap:
		g.gap = gap{open: true, furthest: sequence}
		action = g.Nak(f)
	case f.Count() == 0: // the repeat has yet to leave
	case sequence > g.gap.furthest:
		// The peer is still sending the stale answer, and will come to the repeat.
		g.gap.furthest = sequence
		g.restartTimers(now)
	case sequence < g.gap.latest && g.gap.passes < freePasses:
		// The answer has begun again, and has lost its first packet again.
		g.gap.passes++
		action = g.resend()
	}
	g.gap.latest = sequence
	return action, newGap
}

func (g *goBackN) Deadline() clock.Instant { return min(g.retryAt, g.probeAt) }

func (g *goBackN) Tick(now clock.Instant, f Flight) (action Action, timedOut bool) {
	switch {
	case now < g.Deadline():
		return Continue, false
	case g.inRNRWait:
		g.inRNRWait = false
		g.stopTimers()
		return Continue, false
	case now >= g.retryAt:
		return g.retry(), true
	case g.probeHelped:
		// The peer answered a probe and fell silent again: it has discarded the rest.
		return g.resend(), false
	}
	g.backoff = min(g.backoff+1, maxProbeBackoff)
	g.probeAt, g.probedBelow, g.timed = now.Add(g.probeDelay()), f.Next, 0
	return Probe, false
}
