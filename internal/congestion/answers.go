package congestion

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	// wasteForCut is how many responses must have been sent in vain before the pace changes.
	wasteForCut = 64
	// With fewer than shortRun useful responses for each gap, the path may be damaging packets, which no pace cures.
	// Half may then be wasted.
	shortRun = 192
	// The shares of the rate that a cut leaves.
	mildestPaceCut, deepestPaceCut, deepestFirstPaceCut = 0.85, 1.0 / 4, 1.0 / 32
	// With each step the rate makes up this part of the last cut, and grows by a share between these two.
	regained, leastGrowth, mostGrowth = 1.0 / 16, 0.01, 0.1

	slowestPace, fastestPace = 50, 50e6 // packets a second
	// leastMeasured stands in for the rate of a responder that has mostly been idle.
	leastMeasured = 100e3
	// meterPeriod bounds the past from which an unpaced rate is measured.
	meterPeriod = 200 * time.Millisecond
	// paceLasts is how long a pace outlives the last response, and how long a peer's selective repeats exempt it.
	paceLasts = time.Second
)

// AnswerPace spaces the READ responses to one host. Nothing acknowledges a response, so the only sign of congestion
// is a requester that goes back and asks again for what it was sent. The zero value does not limit.
type AnswerPace struct {
	rate        float64 // packets a second
	before      float64 // the last cut
	step        float64 // in packets; longer the more are sent before a loss is heard of
	pace        pace
	exemptUntil clock.Instant

	// Since the last change of pace.
	period         uint32
	since, sentAt  clock.Instant
	sent           int
	judged, wasted int // of those, what requesters that went back were sent, and asked for again
	gaps           int
}

// Answers is one queue pair's part in an AnswerPace.
type Answers struct {
	period   uint32
	unjudged int // sent in that period, since the requester last went back
	useful   int // sent in it and not asked for again
}

// Grant returns how many responses the next turn may send. If none, ask again at ReadyAt.
func (p *AnswerPace) Grant(now clock.Instant) int {
	if p.wasted >= wasteForCut { // only now, since a requester asks again for one READ after another
		p.adjust(now)
	}
	switch {
	case p.rate == 0:
		return MaxTurn
	case now < p.pace.paidUntil:
		return 0
	}
	return max(1, min(int(p.rate*lateness.Seconds()), MaxTurn))
}

// Limiting reports whether a requester has lately gone back often enough to set a pace.
func (p *AnswerPace) Limiting() bool { return p.rate != 0 }

// ReadyAt returns when the pace allows the next turn.
func (p *AnswerPace) ReadyAt() clock.Instant { return p.pace.paidUntil }

// Sent records responses.
func (p *AnswerPace) Sent(now clock.Instant, a *Answers, packets int) {
	if now.Sub(p.sentAt) > paceLasts || p.rate > fastestPace {
		p.rate = 0
	}
	if p.sent == 0 || p.rate == 0 && now.Sub(p.since) > meterPeriod {
		p.restart(now)
	}
	if a.period != p.period {
		*a = Answers{period: p.period}
	}
	a.unjudged, a.useful, p.sent, p.sentAt = a.unjudged+packets, a.useful+packets, p.sent+packets, now
	if p.rate == 0 {
		return
	}
	if p.pace.charge(now, p.timeFor(packets)); p.pace.paidUntil <= now { // a pace that holds nothing back stays
		return
	}
	growth := min(max((p.before/p.rate-1)*regained, leastGrowth), mostGrowth)
	p.rate *= 1 + growth*float64(packets)/p.step
}

func (p *AnswerPace) timeFor(packets int) time.Duration {
	return time.Duration(float64(packets) / p.rate * float64(time.Second))
}

func (p *AnswerPace) restart(now clock.Instant) {
	p.period, p.since, p.sent = p.period+1, now, 0
	p.judged, p.wasted, p.gaps = 0, 0, 0
}

// Exempt is for a requester that asks again for only some of what followed a gap. It has a window of its own.
func (p *AnswerPace) Exempt(now clock.Instant) {
	p.rate, p.pace, p.wasted, p.exemptUntil = 0, pace{}, 0, now.Add(paceLasts)
}

// WentBack reports that a requester has asked again for packets that it was sent.
func (p *AnswerPace) WentBack(now clock.Instant, a *Answers, packets int) {
	if now < p.exemptUntil || a.period != p.period || packets == 0 || packets > a.useful { // or the loss was at an earlier pace
		return
	}
	if a.unjudged > 0 {
		p.gaps++
	}
	p.judged, p.wasted = p.judged+a.unjudged, p.wasted+packets
	a.unjudged, a.useful = 0, a.useful-packets
}

func (p *AnswerPace) adjust(now clock.Instant) {
	useful := 1 - float64(p.wasted)/float64(p.judged)
	measured := float64(p.sent) / max(p.sentAt.Sub(p.since), time.Microsecond).Seconds()
	switch {
	case useful >= 0.5 && p.judged-p.wasted < shortRun*p.gaps:
	case p.rate == 0:
		p.cut(now, min(max(measured, leastMeasured), fastestPace), max(useful, deepestFirstPaceCut))
	default:
		p.cut(now, p.rate, max(useful, deepestPaceCut))
	}
	p.restart(now)
}

func (p *AnswerPace) cut(now clock.Instant, from, share float64) {
	p.rate, p.before = max(from*min(share, mildestPaceCut), slowestPace), from
	p.step = max(MaxTurn, float64(p.sent)*float64(p.wasted)/float64(p.judged)/4)
	// The queue is full of what was wasted. If it dropped the first repeat too, a card would wait out its time-out.
	p.pace.paidUntil = now.Add(min(p.timeFor(p.wasted/4), longestScoutDelay))
}
