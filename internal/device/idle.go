package device

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	// spin is how long the loop polls after its last work. Waking from sleep costs tens of microseconds.
	spin = 300 * time.Microsecond
	// An idle loop offers its core: at once if others have been taking it, and else at intervals.
	sharedSpin, loneSpin = 500 * time.Nanosecond, 8 * time.Microsecond
	// loneYield is the longest that a yield takes when no other thread runs.
	loneYield = 2 * time.Microsecond
	// loneYields in a row show that the core is the loop's own.
	loneYields = 4
	// replySpin is how long the loop keeps a shared core after it has received, since a program on another core may
	// reply. That is about what giving the core away and getting it back would cost.
	replySpin = 8 * time.Microsecond
	// Each such wait in vain doubles the receives that go without one, up to mostSkips.
	mostSkips = 63
	// Control verbs come in series, and each passes through threads that may be waiting for this core. For
	// callSeries after one, even a busy loop yields every callTurn.
	callSeries, callTurn = 2 * time.Millisecond, 30 * time.Microsecond
)

// pause is what the loop does between two steps.
type pause uint8

const (
	noPause pause = iota
	yieldCore
	sleepUntilWoken
)

// idler decides how the loop shares its core. It reads no clock.
type idler struct {
	busyAt     clock.Instant
	yieldedAt  clock.Instant
	callsUntil clock.Instant
	loneYields int
	reply      replyWait
}

// replyWait keeps the core after a receive, for as long as that pays.
type replyWait struct {
	heard   bool // this step has received
	waiting bool
	skips   int // receives still to go without a wait
	backoff int // the skips after the next wait in vain
}

func (w *replyWait) worked() {
	if w.waiting {
		w.backoff = 0
	}
	w.waiting = w.heard && w.skips == 0
	if w.heard && w.skips > 0 {
		w.skips--
	}
	w.heard = false
}

func (w *replyWait) giveUp() {
	w.waiting, w.skips, w.backoff = false, w.backoff, min(2*w.backoff+1, mostSkips)
}

func (i *idler) received() { i.reply.heard = true }

// after returns the pause after a step. Only a loop with clients yields: nobody else can make work for it.
func (i *idler) after(now clock.Instant, busy, clients bool) pause {
	if busy {
		i.busyAt = now
		i.reply.worked()
	}
	if i.reply.waiting && now.Sub(i.busyAt) > replySpin {
		i.reply.giveUp()
	}
	patience := sharedSpin
	if i.loneYields == loneYields {
		patience = loneSpin
	}
	switch {
	case now.Sub(i.busyAt) > spin:
		return sleepUntilWoken
	case !clients:
		return noPause
	case !i.reply.waiting && now.Sub(max(i.busyAt, i.yieldedAt)) > patience, now < i.callsUntil && now.Sub(i.yieldedAt) > callTurn:
		return yieldCore
	}
	return noPause
}

func (i *idler) yielded(from, to clock.Instant) {
	i.yieldedAt = to
	if to.Sub(from) > loneYield {
		i.loneYields = 0
	} else {
		i.loneYields = min(i.loneYields+1, loneYields)
	}
}

func (i *idler) called(now clock.Instant) { i.callsUntil = now.Add(callSeries) }
