package nic

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
)

const (
	// turnPackets is what one queue pair may send before the next has its turn.
	turnPackets = 64
	// stepPackets is what one step sends before the NIC listens again.
	stepPackets = 64
)

// Review brings the NIC up to date with a queue pair after anything that may have changed it.
func (n *NIC) Review(e *Endpoint) {
	if e.path != nil {
		n.refund(e, e.InFlight())
		if e.path.peer.trial == e {
			n.judgeTrial(e)
		}
		if !e.acking && (e.OwesAck() || e.cnpDue) {
			e.acking, n.acking = true, append(n.acking, e)
		}
	}
	if e.standsIn == nil && !e.paced && (e.OwesAnswers() || e.HasRequests()) {
		n.ready.push(e)
	}
	n.Engine.Timers.FireBy(&e.timer, e.Deadline())
}

func (n *NIC) tick(e *Endpoint, now clock.Instant) {
	e.paced, n.serving = false, e
	e.Tick(now)
	if e.Stats.Timeouts != e.timeouts && e.path != nil {
		e.timeouts = e.Stats.Timeouts
		e.path.peer.doubt()
		n.config.Silent(e.path)
	}
	n.Review(e)
}

// serve sends the ACKs that are due and gives ready queue pairs their turns. It reports whether any
// made a step, or remain.
func (n *NIC) serve() (busy bool) {
	for budget := stepPackets; budget > 0 && n.ready.first != nil && !n.linkFull(); {
		if budget < stepPackets || n.ready.first.InFlight() > 0 {
			n.acknowledge() // ahead of a stream, but behind a lone reply that a program is waiting for
		}
		steps := n.turn(n.ready.pop())
		budget, busy = budget-max(1, steps), busy || steps > 0
	}
	n.acknowledge()
	return busy || n.ready.first != nil || len(n.acking) > 0
}

func (n *NIC) linkFull() bool { return n.wire.full || n.loopback.full }

func (n *NIC) acknowledge() {
	left := n.acking[:0]
	for _, e := range n.acking {
		n.serving = e
		if e.cnpDue {
			e.cnpDue = false
			n.notifyPeer(e)
		}
		if e.OwesAck() && !n.holdsNak(e) {
			e.Acknowledge()
		}
		if e.acking = e.OwesAck(); e.acking {
			left = append(left, e)
		} else if e.Failure() != nil && e.path != nil {
			n.refund(e, e.InFlight())
		}
	}
	n.acking = left
}

// AcknowledgeLast runs before a queue pair is stopped. Its program may have seen a message whose ACK is still
// waiting, and the sender would fail without it.
func (n *NIC) AcknowledgeLast(e *Endpoint) {
	if e.path != nil && e.OwesLastAck() {
		n.serving = e
		e.Acknowledge()
	}
}

// turn lets one queue pair send, within its pacing and its peer's budget.
func (n *NIC) turn(e *Endpoint) (sent int) {
	n.serving, n.turnBytes = e, 0
	budget := turnPackets
	if e.Pacer.Limiting() && e.MTU() != 0 && e.Failure() == nil {
		if budget = min(budget, e.Pacer.Allowance(n.now, int(e.MTU()))); budget == 0 {
			e.paced, e.admitted = true, false
			n.Engine.Timers.FireBy(&e.timer, e.Pacer.ReadyAt(n.now))
			return 0
		}
	}
	var more bool
	if e.Transport == bth.RC && e.path != nil {
		sent, more = n.reliableTurn(e, budget)
	} else {
		sent, more = e.Request(n.now, budget)
	}
	e.Pacer.Sent(n.now, n.turnBytes)
	if more && e.standsIn == nil {
		n.ready.push(e)
	}
	return sent
}

func (n *NIC) reliableTurn(e *Endpoint, budget int) (sent int, more bool) {
	p := e.path.peer
	if e.OwesAnswers() {
		if e.RepeatsInVain() {
			p.doubt()
		}
		sent = e.Answer(budget)
		if !e.acking && e.OwesAck() {
			e.acking, n.acking = true, append(n.acking, e)
		}
	}
	switch {
	case !e.HasRequests():
	case !e.mustWait() || e.Failure() != nil:
		before := e.InFlight()
		if budget >= 2 && n.wantsTrial(e) {
			trial := n.runTrial(e)
			sent, budget = sent+trial, budget-trial
		}
		var requests int
		requests, more = e.Request(n.now, budget)
		sent += requests
		if grown := e.InFlight() - before; grown > 0 {
			e.charge(grown)
		} else {
			n.refund(e, e.InFlight())
		}
		n.Engine.Timers.FireBy(&e.timer, e.Deadline())
	case !e.OwesAnswers():
		n.await(e)
	}
	e.admitted = false
	n.admit(p)
	return sent, more || e.OwesAnswers()
}
