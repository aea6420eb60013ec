package dcqcn

import (
	"math"
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	// burst is how much unused time a sender keeps.
	burst = 200 * time.Microsecond
	// lateness is how much it keeps just after it had to wait, so that a late timer costs no throughput.
	lateness = 2 * time.Millisecond
	// longestWait lets a slow sender notice a new limit or a change of state.
	longestWait = 10 * time.Millisecond
	// peakDecay is what remains of the measured rate after a slower period.
	peakDecay = 7.0 / 8
)

// Pacer spaces one queue pair's packets. The zero value does not limit.
type Pacer struct {
	limit Rate
	reaction

	paidUntil    clock.Instant // when the bytes sent so far will have left at the rate
	lenientUntil clock.Instant

	// The meter. It follows peaks, since a sender that lost its CPU for a moment is no slower for that.
	peak       Rate
	meterSince clock.Instant
	meterBytes int
}

// SetLimit fixes the highest rate. Zero removes it.
func (p *Pacer) SetLimit(limit Rate) { p.limit, p.paidUntil = limit, 0 }

// Limiting reports whether Allowance needs asking.
func (p *Pacer) Limiting() bool { return p.limit != 0 || p.current != 0 }

// Rate returns the rate that was in force at the last call with a time, or zero for none.
func (p *Pacer) Rate() Rate {
	if p.limit == 0 || p.current == 0 {
		return p.limit + p.current
	}
	return min(p.limit, p.current)
}

// Notify cuts the rate for a CNP. A round trip that is not known is zero.
func (p *Pacer) Notify(now clock.Instant, roundTrip time.Duration) {
	sending := max(p.peak, rateOf(p.meterBytes, shortestPeriod), leastMeasured)
	if p.limit != 0 {
		sending = min(sending, max(p.limit, minRate))
	}
	p.notify(now, sending, roundTrip)
}

// Allowance returns how many packets of a size may leave now. If none, ask again at ReadyAt.
func (p *Pacer) Allowance(now clock.Instant, size int) int {
	p.catchUp(now)
	if !p.Limiting() {
		return math.MaxInt
	}
	kept := burst
	if now < p.lenientUntil {
		kept = lateness
	}
	p.paidUntil = max(p.paidUntil, now.Add(-kept))
	if p.paidUntil > now {
		p.lenientUntil = p.paidUntil.Add(2 * lateness)
		return 0
	}
	return 1 + int(min(now.Sub(p.paidUntil).Seconds()*p.Rate()/8/float64(size), math.MaxInt32-1))
}

// Sent charges bytes that have left.
func (p *Pacer) Sent(now clock.Instant, bytes int) {
	if elapsed := now.Sub(p.meterSince); elapsed >= shortestPeriod {
		p.peak = max(p.peak*peakDecay, rateOf(p.meterBytes, elapsed))
		p.meterSince, p.meterBytes = now, 0
	}
	p.meterBytes += bytes
	if p.Limiting() {
		p.paidUntil += clock.Instant(math.Ceil(float64(bytes) * 8e9 / p.Rate()))
	}
}

// ReadyAt returns when to ask again. It waits for half a burst, so that packets leave in batches.
func (p *Pacer) ReadyAt(now clock.Instant) clock.Instant {
	return min(p.paidUntil.Add(burst/2), now.Add(longestWait))
}

func rateOf(bytes int, elapsed time.Duration) Rate { return float64(bytes) * 8 / elapsed.Seconds() }
