package congestion

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	// wasteForCut is how many responses must have been sent in vain before the pace changes.
	wasteForCut = 64
	// The shares of the rate that a cut leaves.
	mildestPaceCut, deepestPaceCut, deepestFirstPaceCut = 0.85, 1.0 / 4, 1.0 / 32
	// The rate grows by these shares with each packet, the second after a cut so deep that it was a guess.
	paceGrowth, guessedPaceGrowth = 0.01 / 64, 0.06 / 64

	slowestPace, fastestPace = 50, 50e6 // packets a second
	// meterPeriod bounds the past from which an unpaced rate is measured.
	meterPeriod = 200 * time.Millisecond
	// paceLasts is how long a pace outlives the last response, and how long a peer's selective repeats exempt it.
	paceLasts = time.Second
)

// AnswerPace spaces the READ responses to one host. Nothing acknowledges a response, so the only sign of congestion
// is a requester that goes back and asks again for what it was sent. The zero value does not limit.
type AnswerPace struct {
	rate    float64 // packets a second
	guessed bool
	pace    pace
	// proven is the best rate at which responses have lately been of use.
	proven      float64
	exemptUntil clock.Instant

	// Since the last change of pace.
	period         uint32
	since, sentAt  clock.Instant
	sent           int
	judged, wasted int // of those, what requesters that went back were sent, and asked for again
}

// Answers is one queue pair's part in an AnswerPace.
type Answers struct {
	period uint32
	sent   int
}

// Grant returns how many responses the next turn may send. If none, ask again at ReadyAt.
func (p *AnswerPace) Grant(now clock.Instant) int {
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
		p.rate, p.proven = 0, 0
	}
	if p.sent == 0 || p.rate == 0 && now.Sub(p.since) > meterPeriod {
		p.restart(now)
	}
	if a.period != p.period {
		*a = Answers{period: p.period}
	}
	a.sent, p.sent, p.sentAt = a.sent+packets, p.sent+packets, now
	if p.rate == 0 {
		return
	}
	p.pace.charge(now, p.timeFor(packets))
	growth := paceGrowth
	if p.guessed {
		growth = guessedPaceGrowth
	}
	p.rate *= 1 + growth*float64(packets)
}

func (p *AnswerPace) timeFor(packets int) time.Duration {
	return time.Duration(float64(packets) / p.rate * float64(time.Second))
}

func (p *AnswerPace) restart(now clock.Instant) {
	p.period, p.since, p.sent, p.judged, p.wasted = p.period+1, now, 0, 0, 0
}

// Exempt is for a requester that asks again for only some of what followed a gap. It has a window of its own.
func (p *AnswerPace) Exempt(now clock.Instant) {
	p.rate, p.pace, p.exemptUntil = 0, pace{}, now.Add(paceLasts)
}

// WentBack reports that a requester has asked again for the last packets that it was sent.
func (p *AnswerPace) WentBack(now clock.Instant, a *Answers, packets int) {
	if now < p.exemptUntil || a.period != p.period || packets > a.sent { // or the loss was at an earlier pace
		return
	}
	p.judged, p.wasted, a.sent = p.judged+a.sent, p.wasted+packets, 0
	if p.wasted < wasteForCut {
		return
	}
	useful := 1 - float64(p.wasted)/float64(p.judged)
	p.proven = max(p.proven*31/32, useful*float64(p.sent)/max(now.Sub(p.since), 1).Seconds())
	measured := float64(p.sent) / max(p.sentAt.Sub(p.since), time.Microsecond).Seconds()
	switch {
	case p.rate == 0:
		p.cut(now, min(measured, fastestPace), max(useful, deepestFirstPaceCut))
	case p.rate < p.proven: // the path has carried more, so going slower will not cure this loss
		p.rate = 2 * p.proven
	default:
		p.cut(now, min(p.rate, 2*measured), max(useful, deepestPaceCut))
	}
	p.restart(now)
}

func (p *AnswerPace) cut(now clock.Instant, from, share float64) {
	p.rate, p.guessed = max(from*min(share, mildestPaceCut), slowestPace), share < 0.5
	// The queue is full of what was wasted. If it dropped the first repeat too, a card would wait out its time-out.
	p.pace.paidUntil = now.Add(min(p.timeFor(wasteForCut/4), longestScoutDelay))
}
