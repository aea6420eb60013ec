// Package dcqcn paces one queue pair: by a fixed limit, and by DCQCN's reaction to congestion
// notification packets. It also decides when a filling receive ring should send those. It has no clock; time
// is an argument.
//
// A card knows its line rate and counts in microseconds. Software knows neither its own top speed nor the
// link's, and answers in a millisecond or more. So the first cut starts from the measured rate, the
// increases grow with the rate, and the period grows with the round trip.
package dcqcn

import (
	"math"
	"time"

	"github.com/roced/roced/internal/clock"
)

// Rate is in bits a second.
type Rate = float64

// CNPInterval is the least time between two CNPs for one queue pair.
const CNPInterval = 50 * time.Microsecond

const (
	// The period is the least time between cuts, and the time between increases and between updates of
	// alpha. Were it shorter than the round trip, each cut would be undone before its effect was heard of.
	shortestPeriod, longestPeriod = time.Millisecond, 50 * time.Millisecond

	gain = 1.0 / 16 // DCQCN's 1 - g

	// Periods since the last cut: the rate first returns to the target, then the target rises by steps,
	// and then by a share of itself.
	recoveryStages = 3
	additiveStages = 30
	hyperGrowth    = 1.0 / 16
	// The step is additiveStep at stepBase and grows with the square root of the rate. Anything slower
	// than in proportion still brings unequal senders together.
	additiveStep Rate = 2e6
	stepBase     Rate = 100e6

	minRate Rate = 1e6
	// leastMeasured stands in for the rate of a queue pair that has been all but idle.
	leastMeasured Rate = 100e6
	// releaseRate is beyond any link, so that reaching it ends the reaction.
	releaseRate Rate = 400e9
)

// reaction is DCQCN's reaction point. The zero value has seen no congestion.
type reaction struct {
	current Rate // zero without congestion
	target  Rate
	alpha   float64

	period   time.Duration
	cutAt    clock.Instant
	tickAt   clock.Instant // the end of alpha's period
	notified bool          // a CNP came in this period
	stage    int
}

// notify takes a CNP for a sender that has been going at no more than the given rate.
func (r *reaction) notify(now clock.Instant, sending Rate, roundTrip time.Duration) {
	r.catchUp(now)
	r.period = min(max(roundTrip, shortestPeriod), longestPeriod)
	switch {
	case r.current == 0:
		*r = reaction{current: sending, target: sending, alpha: 1, period: r.period, tickAt: now.Add(r.period)}
	case now.Sub(r.cutAt) < r.period:
		r.notified = true
		return
	case r.stage > 0:
		// Cuts with no increase between them answer one queue, so the first alone sets the target.
		r.current = min(r.current, sending)
		r.target = r.current
	}
	r.current = max(r.current*(1-r.alpha/2), minRate)
	r.cutAt, r.notified, r.stage = now, true, 0
}

// catchUp applies the periods that have passed, so that no timer is needed. The release bounds their number.
func (r *reaction) catchUp(now clock.Instant) {
	for ; r.current != 0 && r.tickAt <= now; r.tickAt = r.tickAt.Add(r.period) {
		r.alpha *= 1 - gain
		if r.notified {
			r.alpha, r.notified = r.alpha+gain, false
		} else {
			r.increase()
		}
	}
}

func (r *reaction) increase() {
	r.stage++
	switch {
	case r.stage > additiveStages:
		r.target += max(r.target*hyperGrowth, r.step())
	case r.stage > recoveryStages:
		r.target += r.step()
	}
	r.current = (r.current + r.target) / 2
	if r.current >= releaseRate {
		*r = reaction{}
	}
}

func (r *reaction) step() Rate { return additiveStep * math.Sqrt(r.target/stepBase) }
