package nic

import (
	"net/netip"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/recovery"
	"github.com/roced/roced/internal/route"
)

const (
	// peerBudget bounds the packets in flight to one host, over all queue pairs: a thousand windows at
	// once would overrun any receive ring.
	peerBudget = 2 * recovery.MaxWindow
	// budgetTimeout is how long silent queue pairs may hold the budget against the others.
	budgetTimeout = 5 * time.Millisecond
)

// peer is what the paths to one host share.
type peer struct {
	address netip.Addr
	paths   int

	inFlight   int
	epoch      uint32 // charges of an earlier epoch are written off
	waiting    turnQueue
	refundedAt clock.Instant
	timer      clock.Timer

	trains
}

func (n *NIC) peerAt(hop route.Hop) *peer {
	p := n.peers[hop.Destination]
	if p == nil {
		p = &peer{address: hop.Destination, trains: n.newTrains(hop)}
		p.timer.Fire = func(now clock.Instant) { n.checkBudgetTimeout(p, now) }
		n.peers[hop.Destination] = p
	}
	p.paths++
	return p
}

func (n *NIC) releasePeer(p *peer) {
	p.paths--
	if p.paths > 0 {
		return
	}
	for p.waiting.first != nil {
		e, _ := p.waiting.pop()
		n.ready.push(e, ready)
	}
	n.Engine.Timers.Stop(&p.timer)
	delete(n.peers, p.address)
}

// charge counts what a turn has put in flight.
func (e *Endpoint) charge(packets int) {
	p := e.path.peer
	if e.epoch != p.epoch {
		e.epoch, e.charged = p.epoch, 0
	}
	packets = min(max(packets, 0), recovery.MaxWindow) // a long READ is not sent all at once
	e.charged += packets
	p.inFlight += packets
}

// refund returns all of an endpoint's charge beyond what it has in flight.
func (n *NIC) refund(e *Endpoint, inFlight int) {
	p := e.path.peer
	if e.charged <= inFlight || e.epoch != p.epoch {
		return
	}
	p.inFlight -= e.charged - inFlight
	e.charged, p.refundedAt = inFlight, n.now
	n.admit(p)
}

// admit lets the next waiting endpoint go if a whole turn fits. That turn calls admit again.
func (n *NIC) admit(p *peer) {
	for p.waiting.first != nil && p.inFlight+turnPackets <= peerBudget {
		e, _ := p.waiting.pop()
		if e.path != nil && e.path.peer == p {
			n.ready.push(e, admitted)
			return
		}
		n.ready.push(e, ready) // it has left this peer while it waited
	}
}

// hasBudget reports whether a whole turn fits, and nobody has been waiting for that.
func (p *peer) hasBudget() bool {
	return p.inFlight+turnPackets <= peerBudget && p.waiting.first == nil
}

func (n *NIC) awaitBudget(e *Endpoint) {
	p := e.path.peer
	if p.waiting.first == nil {
		p.refundedAt = n.now
		n.Engine.Timers.FireBy(&p.timer, n.now.Add(budgetTimeout))
	}
	p.waiting.push(e, awaitingBudget)
}

func (n *NIC) checkBudgetTimeout(p *peer, now clock.Instant) {
	if p.waiting.first == nil {
		return
	}
	if now.Sub(p.refundedAt) >= budgetTimeout {
		p.epoch, p.inFlight, p.refundedAt = p.epoch+1, 0, now
		n.admit(p)
	}
	n.Engine.Timers.FireBy(&p.timer, p.refundedAt.Add(budgetTimeout))
}
