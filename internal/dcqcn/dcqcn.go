// Package dcqcn paces one queue pair: by a fixed limit, and by DCQCN's reaction to congestion
// notification packets. It has no clock; time is an argument.
package dcqcn

import (
	"math"
	"time"

	"github.com/roced/roced/internal/clock"
)

// Rate is in bits a second.
type Rate = float64

// A card's periods are microseconds. These are scaled to a software round trip.
const (
	// CNPInterval is the least time between two CNPs for one queue pair.
	CNPInterval = 50 * time.Microsecond

	reducePeriod   = 50 * time.Microsecond
	increasePeriod = 300 * time.Microsecond // also alpha's
	increaseBytes  = 2 << 20
	fastRecoveries = 5 // stages before the target itself rises
	gain           = 1.0 / 64

	lineRate     Rate = 100e9
	minRate      Rate = 1e6
	additiveStep Rate = 5e6
	hyperStep    Rate = 50e6

	// burst is how much unused time a pacer keeps, which absorbs a late timer.
	burst = 200 * time.Microsecond
	// forget is the time without a CNP after which the pacer lets go. The additive steps alone would take
	// many seconds to reach a line rate that software cannot know.
	forget = time.Second
)

// Pacer spaces one queue pair's packets. The zero value does not limit.
type Pacer struct {
	limit Rate

	current Rate // zero without congestion
	target  Rate
	alpha   float64
	cutAt   clock.Instant
	tickAt  clock.Instant
	bytes   int

	timeStage int
	byteStage int

	paidUntil clock.Instant // when the bytes sent so far will have left at the rate
}

// SetLimit fixes the highest rate. Zero removes it.
func (p *Pacer) SetLimit(limit Rate) { p.limit = limit }

// Limiting reports whether Allowance needs asking.
func (p *Pacer) Limiting() bool { return p.limit != 0 || p.current != 0 }

// Rate returns the rate in force, or zero for none.
func (p *Pacer) Rate() Rate {
	if p.limit == 0 || p.current == 0 {
		return p.limit + p.current
	}
	return min(p.limit, p.current)
}

// Notify cuts the rate for a CNP.
func (p *Pacer) Notify(now clock.Instant) {
	p.catchUp(now)
	switch {
	case p.current == 0:
		p.current, p.alpha = lineRate, 1
		if p.limit != 0 {
			p.current = p.limit
		}
	case now.Sub(p.cutAt) < reducePeriod:
		return
	}
	p.target = p.current
	p.current = max(p.current*(1-p.alpha/2), minRate)
	p.alpha += gain * (1 - p.alpha)
	p.cutAt, p.tickAt, p.bytes, p.timeStage, p.byteStage = now, now.Add(increasePeriod), 0, 0, 0
}

// catchUp applies the periods that have passed, so that the pacer needs no timer of its own.
func (p *Pacer) catchUp(now clock.Instant) {
	if now.Sub(p.cutAt) > forget {
		p.current = 0
	}
	for ; p.current != 0 && p.tickAt <= now; p.tickAt = p.tickAt.Add(increasePeriod) {
		p.alpha *= 1 - gain
		p.timeStage++
		p.increase()
	}
}

func (p *Pacer) increase() {
	switch {
	case min(p.timeStage, p.byteStage) > fastRecoveries:
		p.target += hyperStep
	case max(p.timeStage, p.byteStage) > fastRecoveries:
		p.target += additiveStep
	}
	p.current = min((p.current+p.target)/2, lineRate)
}

// Allowance returns how many packets of a size may leave now. If none, ask again at ReadyAt.
func (p *Pacer) Allowance(now clock.Instant, size int) int {
	p.catchUp(now)
	if !p.Limiting() {
		return math.MaxInt
	}
	p.paidUntil = max(p.paidUntil, now.Add(-burst))
	if p.paidUntil > now {
		return 0
	}
	return 1 + int(now.Sub(p.paidUntil).Seconds()*p.Rate()/8)/size
}

// Sent charges bytes that have left.
func (p *Pacer) Sent(bytes int) {
	if !p.Limiting() {
		return
	}
	p.paidUntil += clock.Instant(float64(bytes) * 8e9 / p.Rate())
	for p.bytes += bytes; p.bytes >= increaseBytes; p.bytes -= increaseBytes {
		if p.current != 0 {
			p.byteStage++
			p.increase()
		}
	}
}

// ReadyAt returns when to ask again. It waits for half a burst, so that packets leave in batches.
func (p *Pacer) ReadyAt() clock.Instant { return p.paidUntil.Add(burst / 2) }
