package recovery

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

// freePasses bounds the rewinds, at one gap, that use no retry.
const freePasses = 3

// gap tracks the responses that arrive past a lost one.
type gap struct {
	open             bool
	passes           uint8
	latest, furthest uint64
}

// Progress is what an ACK or a response has brought.
type Progress struct {
	Packets uint64
	// LargestWindow is what the path allows.
	LargestWindow int
}

// Sent follows packets that have left.
func (p *Policy) Sent(now clock.Instant) {
	if p.silentSince == clock.Never {
		p.restartTimers(now)
	}
}

// Acked comes after the flight has moved on.
func (p *Policy) Acked(now clock.Instant, f Flight, progress Progress, peer *Peer) {
	p.noteProgress(f, peer)
	p.grow(progress.Packets, progress.LargestWindow, peer)
	p.SetLimits(p.limits)
	p.countProbed(f.Unacked == f.Highest)
	p.hear()
	p.probeHelped, p.probeDue, p.gap, p.inRNRWait, p.holding = f.Unacked < p.probedBelow, false, gap{}, false, false
	if f.Count() > 0 && !p.Repairing() {
		p.restartTimers(now)
	} else {
		p.stopTimers()
	}
}

// Rewound says that the requester goes back to its oldest packet.
func (p *Policy) Rewound() {
	p.window, p.growth, p.rewound = max(p.window/2, MinWindow), 0, true
	p.probedBelow, p.probeHelped, p.probeDue, p.holding = 0, false, false, false
	p.selective = selective{resentBelow: p.resentBelow}
	p.stopTimers()
}

func (p *Policy) resend() Action {
	p.Rewound()
	return Resend
}

// retry is resend at the cost of one retry.
func (p *Policy) retry() Action {
	if p.retries == 0 {
		return GiveUp
	}
	p.retries--
	return p.resend()
}

// GoBack is for a sequence NAK that cannot be answered selectively.
func (p *Policy) GoBack(f Flight) Action {
	p.hear()
	// With nothing sent since the last rewind this NAK is an echo; Soft-RoCE sends one after each RNR NAK.
	if f.Count() == 0 {
		return Continue
	}
	return p.retry()
}

// RNRNak is for a NAK that asks for a wait.
func (p *Policy) RNRNak(now clock.Instant, wait time.Duration) Action {
	switch {
	case p.inRNRWait:
		return Continue
	case p.rnrRetries == 0:
		return GiveUp
	case p.rnrRetries > 0:
		p.rnrRetries--
	}
	p.wait(now, wait)
	return Resend
}

// Pause says that the requester went back because it could not take a response. That uses no retry.
func (p *Policy) Pause(now clock.Instant, wait time.Duration) {
	p.gap = gap{}
	p.wait(now, wait)
}

func (p *Policy) wait(now clock.Instant, wait time.Duration) {
	p.Rewound()
	p.hear()
	p.retries = p.limits.Retries // the peer is alive, however long it stays unready
	p.inRNRWait, p.waitUntil = true, now.Add(wait)
}

// InGap reports whether the requester has gone back for a lost response, and has yet to get it.
func (p *Policy) InGap() bool { return p.gap.open }

// Overtaken is for a response that came ahead of a lost one. It asks again once for each gap.
func (p *Policy) Overtaken(now clock.Instant, f Flight, sequence uint64) (action Action) {
	p.hear()
	switch {
	case !p.gap.open:
		p.gap = gap{open: true, furthest: sequence}
		action = p.GoBack(f)
	case f.Count() == 0: // the repeat has yet to leave
	case sequence > p.gap.furthest:
		// The peer is still sending the stale answer, and will come to the repeat.
		p.gap.furthest = sequence
		p.restartTimers(now)
	case sequence < p.gap.latest && p.gap.passes < freePasses:
		// The answer has begun again, and has lost its first packet again.
		p.gap.passes++
		action = p.resend()
	}
	p.gap.latest = sequence
	return action
}
