// Package recovery decides what an RC requester sends again, and when. It sees only sequence numbers and the time.
package recovery

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

// Flight is a requester's place in its packets, whose sequence numbers are PSNs that do not wrap.
type Flight struct {
	Unacked uint64 // the oldest that is not acknowledged
	Next    uint64 // to be sent
	Highest uint64 // one past the highest ever sent
}

// Count returns the packets that are sent and not yet acknowledged.
func (f Flight) Count() int { return int(f.Next - f.Unacked) }

// Limits are a queue pair's attributes.
type Limits struct {
	// AckTimeout is zero for never.
	AckTimeout time.Duration
	Retries    uint8
	// RNRRetries is negative for no limit.
	RNRRetries int8
}

// Action is what the requester must do.
type Action uint8

// The actions.
const (
	Continue Action = iota
	Probe           // send the oldest packet again, asking for an ACK
	Resend          // go on from the oldest packet
	GiveUp          // the retries are used up
)

// Policy is told what a requester sends and hears.
type Policy interface {
	// SetLimits also restores the retries.
	SetLimits(Limits)
	// Window is how many packets may be in flight.
	Window() int
	// RoundTrip is the smoothed time from a request to its answer, or zero before the first.
	RoundTrip() time.Duration

	// Sent comes before the flight moves past the packet.
	Sent(now clock.Instant, f Flight, asksForAck bool)
	// Acked comes after the flight has moved on by count packets.
	Acked(now clock.Instant, f Flight, count uint64)
	// Nak is for a sequence NAK, and RNRNak for one that asks for a wait.
	Nak(f Flight) Action
	RNRNak(now clock.Instant, wait time.Duration) Action
	// Overtaken is for a response that came ahead of an earlier one. It reports whether that gap is new.
	Overtaken(now clock.Instant, f Flight, sequence uint64) (action Action, newGap bool)
	// Rewound says that the requester went back by itself.
	Rewound()
	// Pause says that it went back because it could not take a response. That uses no retry.
	Pause(now clock.Instant, wait time.Duration)

	// Deadline is when Tick is due. Afterwards it is later than now.
	Deadline() clock.Instant
	Tick(now clock.Instant, f Flight) (action Action, timedOut bool)
}
