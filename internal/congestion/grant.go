package congestion

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	// Overdraft is what a client with nothing on its way may send ahead of those who wait, and beyond the window.
	Overdraft     = 4
	allOverdrafts = 4 * Overdraft

	// turnTime bounds a paced turn, so that a slow port's buffer takes it.
	turnTime = time.Millisecond
	// The pace is above the window's rate, so that it only spreads packets out.
	paceGain, startingPaceGain = 1.25, 2

	firstPatience = time.Millisecond // until a round trip is measured
	// In a silence the scouts double in number and in delay, up to these.
	mostScouts, longestScoutDelay = 256, 16 * time.Millisecond
)

// pace spaces bursts.
type pace struct{ paidUntil clock.Instant }

// lateness is the unused time that a pace keeps, so that a late timer costs nothing.
const lateness = 250 * time.Microsecond

func (p *pace) charge(now clock.Instant, cost time.Duration) {
	p.paidUntil = max(p.paidUntil, now.Add(-lateness)).Add(cost)
}

// silence lets single packets scout a path whose window is full and from which nothing is heard. The peer may be slow,
// or the queue pairs that fill the window may be dead. The first answer tells which.
type silence struct {
	since   clock.Instant
	heardAt clock.Instant
	rounds  int
	scouts  int // that may leave now
	scouted int // that have left
}

// Grant returns how many packets the next turn may put on the path. If none, ask again at ReadyAt or after a delivery.
func (w *Window) Grant(now clock.Instant) int {
	w.writeOff(now)
	if w.lossless {
		return MaxTurn
	}
	turn := w.turn(now)
	switch {
	case w.full(turn):
		return w.scout(now)
	case now < w.pace.paidUntil:
		return 0
	}
	w.silence.scouts = 0
	return min(w.room(), turn)
}

// MayOverdraw reports whether a client can take its Overdraft.
func (w *Window) MayOverdraw(s *Share) bool {
	return s.Idle() && w.room()+w.silence.scouted+allOverdrafts > 0
}

// ReadyAt returns when a Grant that gave nothing is worth asking for again. That is later than now.
func (w *Window) ReadyAt(now clock.Instant) clock.Instant {
	if !w.full(w.turn(now)) {
		return w.pace.paidUntil
	}
	if e := w.ledger.overtaken(); e != nil {
		return min(w.scoutAt(), e.sentAt.Add(w.writeOffAge()))
	}
	return w.scoutAt()
}

// Piece returns how many responses one READ request should ask for, if a queue pair has the path to itself and can
// have so many requests open.
func (w *Window) Piece(now clock.Instant, depth int) int {
	piece := w.room()
	if w.paced(now) { // responses come at the peer's full speed, and a loss repeats the rest of its piece
		piece = min(piece, 3*w.Size()/depth)
	}
	return max(piece, w.turn(now))
}

// SilentFor reports whether nothing at all has been delivered for some time.
func (w *Window) SilentFor(now clock.Instant, d time.Duration) bool {
	return w.silence.heardAt == 0 || now.Sub(w.silence.heardAt) >= d
}

func (w *Window) room() int { return w.Size() - w.ledger.inFlight }

func (w *Window) full(turn int) bool { return 2*w.room() < turn }

func (w *Window) paced(now clock.Instant) bool {
	return !w.lossless && w.trip.least != 0 && (w.trip.least > longPath || now < w.waryUntil)
}

// interval is the time for each packet at the pace.
func (w *Window) interval() float64 {
	gain := paceGain
	if w.starting {
		gain = startingPaceGain
	}
	return float64(min(w.trip.smoothed, w.trip.latest)) / (w.size * gain)
}

func (w *Window) turn(now clock.Instant) int {
	if !w.paced(now) {
		return max(1, min(w.Size()/2, MaxTurn))
	}
	return max(1, int(min(w.size/4, float64(turnTime)/w.interval(), MaxTurn)))
}

func (w *Window) patience() time.Duration {
	if patience := w.trip.patience(); patience != 0 {
		return patience
	}
	return firstPatience
}

func (w *Window) scoutAt() clock.Instant {
	patience := w.patience()
	return w.silence.since.Add(max(patience, min(patience<<w.silence.rounds, longestScoutDelay)))
}

func (w *Window) scout(now clock.Instant) int {
	s := &w.silence
	if now >= w.scoutAt() {
		s.since, s.scouts = now, 1<<s.rounds
		if s.scouts < mostScouts {
			s.rounds++
		}
	}
	return min(s.scouts, 1)
}

// writeOffAge allows for a responder, which takes its queue pairs in turn and not in the order of their requests.
func (w *Window) writeOffAge() time.Duration { return 2 * w.patience() }

// writeOff frees what later packets have overtaken long ago. It is lost, or its queue pair's peer is gone.
func (w *Window) writeOff(now clock.Instant) {
	for e := w.ledger.overtaken(); e != nil && now.Sub(e.sentAt) >= w.writeOffAge(); e = w.ledger.overtaken() {
		// On a calm path it says nothing: dead queue pairs would close the window on the living.
		if e.fresh && w.Congested(now) {
			w.lose(now, Unheard(int(e.packets)), e.sentAt > w.cutAt)
		}
		w.ledger.reduce(w.ledger.oldest, 0)
	}
}

// charge adds packets to the ledger's newest entry.
func (w *Window) charge(now clock.Instant, packets int) {
	w.ledger.add(packets)
	if s := &w.silence; s.scouts > 0 {
		s.scouts, s.scouted = max(s.scouts-packets, 0), s.scouted+packets
		return
	}
	w.silence.since = now
	w.peak = max(w.peak, w.ledger.inFlight)
	if w.paced(now) {
		w.pace.charge(now, time.Duration(w.interval()*float64(packets)))
	}
}

// deliver follows the arrival of packets.
func (w *Window) deliver(now clock.Instant, packets int) {
	w.silence = silence{since: now, heardAt: now}
	w.grow(now, packets)
}

// pass notes that a ledger's entry has arrived.
func (w *Window) pass(number uint64) {
	w.ledger.passed = max(w.ledger.passed, number)
	if number >= w.roundEnd {
		w.endRound()
	}
}
