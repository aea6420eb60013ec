// Package recovery decides what an RC requester sends again, and when. It sees only sequence numbers and the time.
package recovery

import "time"

// A queue pair's own window, in packets. It bounds what going back N repeats; the path has a window of its own.
const (
	InitialWindow = 64
	MinWindow     = 16
	// MaxWindow holds on a short path, and in strict go-back-N on any.
	MaxWindow = 512

	ackedPerGrowth = 8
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
	Repair          // send the packets in Missing again
	Resend          // go on from the oldest packet
	GiveUp          // the retries are used up
)

// Policy is told what one requester sends and hears. The zero value needs Start.
type Policy struct {
	limits     Limits
	retries    uint8
	rnrRetries int8

	window, growth uint32
	rewound        bool // it has gone back before
	holding        bool // the oldest packet goes alone, and the rest wait for its ACK

	timers
	selective
	gap gap
}

// Start readies the policy for a new connection.
func (p *Policy) Start(limits Limits) {
	*p = Policy{window: InitialWindow}
	p.SetLimits(limits)
	p.stopTimers()
}

// SetLimits also restores the retries.
func (p *Policy) SetLimits(limits Limits) {
	p.limits, p.retries, p.rnrRetries = limits, limits.Retries, limits.RNRRetries
}

// Window is how many packets may be in flight.
func (p *Policy) Window() int {
	switch {
	case p.inRNRWait:
		return 0
	case p.holding:
		return 1
	}
	return int(p.window)
}

// grow doubles the window in each round trip, until going back N has shown what it costs.
func (p *Policy) grow(acked uint64, largest int, peer *Peer) {
	gain := uint32(min(acked, uint64(largest)))
	if !p.rewound || peer.keeps {
		gain *= ackedPerGrowth
	}
	p.growth += gain
	p.window, p.growth = min(p.window+p.growth/ackedPerGrowth, uint32(largest)), p.growth%ackedPerGrowth
}
