package dcqcn

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	// overrunLasts is how long the backlog is held low after it was last too high.
	overrunLasts = 100 * time.Millisecond

	// shortestRound is a ConnectX's least time between cuts. Its alpha fades in 200 µs, so CNPs at
	// CNPInterval would hardly slow it.
	shortestRound = 4 * time.Microsecond
	// longestRound keeps a ConnectX from recovering, which it does 300 µs after its last cut.
	longestRound = 200 * time.Microsecond
	// growthPerRound is the growth of the backlog, in frames, that earns a round.
	growthPerRound = 4
	// hysteresis is for how many frames the backlog counts as rising, or as staying full, after it last did.
	hysteresis = 16

	// A card slows down in well under fullTimeout. Senders that keep the ring full for longer ignore CNPs, or are too
	// many, and CNPs would only keep the receiver from its work: they get none for the length of holdOff.
	fullTimeout, holdOff = 5 * time.Millisecond, 50 * time.Millisecond

	// roomToGoBack is how many free frames make it likely that a packet asked for now finds a place.
	roomToGoBack = 1024
	// longestCrowding is below perftest's ACK time-out of 67 ms.
	longestCrowding = 30 * time.Millisecond
)

// Ring is the congestion point of a receive ring: it decides when the senders get a round of CNPs, one each.
//
// An overrun begins with a backlog that senders with windows do not explain. While it lasts, growth of the
// backlog earns rounds in proportion, and slow rounds keep the senders down until the ring is an eighth full.
type Ring struct {
	// Windowed is the backlog that one host with a window may cause.
	Windowed int

	overrun, rising, due, crowded bool

	waiting int
	allowed float64 // the backlog that growth is measured from
	// Frames taken since the last of each.
	sinceGrowth, sinceFull, sinceRound int

	overrunUntil, holdOffUntil    clock.Instant
	roundAt, notFullAt, hadRoomAt clock.Instant
}

// Sample is one look at the ring.
type Sample struct {
	// Taken is the frames that were just received, and Waiting those still in the ring.
	Taken, Waiting, Capacity int
	// Senders is how many CNPs a round would take.
	Senders int
}

// Observe takes a look at the ring.
func (r *Ring) Observe(now clock.Instant, s Sample) {
	growth := s.Waiting - r.waiting
	tooHigh := min(max(r.Windowed, s.Capacity/2), s.Capacity*3/4)
	if now >= r.overrunUntil {
		*r = Ring{Windowed: r.Windowed, notFullAt: now, hadRoomAt: now}
	}
	if s.Waiting > tooHigh {
		r.overrunUntil = now.Add(overrunLasts)
	}
	r.waiting, r.overrun = s.Waiting, now < r.overrunUntil
	if !r.overrun {
		// A card adds some 600 frames during one whole batch, so the ring is watched closely ahead of time.
		r.rising = s.Waiting+2*growth > tooHigh
		return
	}
	r.watchRoom(now, s)

	staysFull := s.Waiting > s.Capacity*7/8 && growth >= 0 // a full ring hides growth
	r.watchFull(now, s, staysFull)
	r.lowerAllowed(s)
	grown := staysFull || float64(s.Waiting) > r.allowed+s.growthPerRound()
	r.sinceGrowth += s.Taken
	if grown {
		r.sinceGrowth = 0
	}

	r.sinceRound += s.Taken
	elapsed, holdingOff := now.Sub(r.roundAt), now < r.holdOffUntil
	keepDown := s.Waiting > s.low() && elapsed >= longestRound && r.sinceRound >= s.Senders
	r.rising = !holdingOff && r.sinceGrowth < hysteresis
	r.due = !holdingOff && (keepDown || grown && elapsed >= shortestRound)
	if r.due {
		r.allowed, r.roundAt, r.sinceRound = float64(s.Waiting), now, 0
	}
}

// low is the backlog to aim at: enough to keep the receiver busy while the senders recover.
func (s Sample) low() int { return s.Capacity / 8 }

// growthPerRound adds half a frame for each sender, about what its CNP costs, so that rounds do not cause
// rounds. It shrinks as the second half of the ring fills.
func (s Sample) growthPerRound() float64 {
	free := 1 - float64(s.Waiting)/float64(s.Capacity)
	return (growthPerRound + float64(s.Senders)/2) * min(1, 2*free)
}

// lowerAllowed makes a high backlog count as growing unless it falls, and the higher, the faster.
func (r *Ring) lowerAllowed(s Sample) {
	fall := float64(s.Taken*(s.Waiting-s.low())) / float64(s.Capacity)
	r.allowed = max(min(r.allowed-fall, float64(s.Waiting)), float64(s.low()))
}

func (r *Ring) watchFull(now clock.Instant, s Sample, staysFull bool) {
	r.sinceFull += s.Taken
	if staysFull {
		r.sinceFull = 0
	}
	if r.sinceFull >= hysteresis || s.Waiting <= s.Capacity*7/8 || now < r.holdOffUntil {
		r.notFullAt = now
	} else if now.Sub(r.notFullAt) > fullTimeout {
		r.holdOffUntil = now.Add(holdOff)
	}
}

func (r *Ring) watchRoom(now clock.Instant, s Sample) {
	hasRoom := s.Capacity-s.Waiting >= min(s.Capacity/2, roomToGoBack)
	if hasRoom {
		r.hadRoomAt = now
	}
	r.crowded = !hasRoom && now.Sub(r.hadRoomAt) < longestCrowding
}

// Overrun reports whether the ring has lately been too full.
func (r *Ring) Overrun() bool { return r.overrun }

// Rising reports whether a round may be due within microseconds, so that the next look should come soon.
func (r *Ring) Rising() bool { return r.rising }

// RoundDue reports whether the last look has earned a round.
func (r *Ring) RoundDue() bool { return r.due }

// Crowded reports whether a packet that is asked for now would likely be lost, and waiting for room is worthwhile.
func (r *Ring) Crowded() bool { return r.crowded }
