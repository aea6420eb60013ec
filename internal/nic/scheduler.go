package nic

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/qp"
)

const (
	// turnPackets is what one queue pair may send before the next has its turn.
	turnPackets = 64
	// stepPackets is what one step sends before the NIC listens again.
	stepPackets = 64
)

// standing is where an endpoint is in the scheduler. ACKs do not wait for a turn, and have a list of their own.
type standing uint8

const (
	idle           standing = iota // until a doorbell, a packet or its timer gives it something to send
	ready                          // in the NIC's queue for a turn
	awaitingBudget                 // in its peer's queue, since too much is in flight to that host
	admitted                       // ready, with the right to the budget that it waited for
	paced                          // until its timer, by its rate limit or DCQCN
)

// turnQueue is a queue of endpoints. Each is in one at most.
type turnQueue struct{ first, last *Endpoint }

func (q *turnQueue) push(e *Endpoint, as standing) {
	if q.first == nil {
		q.first = e
	} else {
		q.last.next = e
	}
	q.last, e.standing = e, as
}

func (q *turnQueue) pop() (e *Endpoint, was standing) {
	e, was = q.first, q.first.standing
	q.first, e.next, e.standing = e.next, nil, idle
	return e, was
}

// Review follows whatever is done to a queue pair from outside the NIC.
func (n *NIC) Review(e *Endpoint) { n.heed(e, e.Wants()) }

// heed acts on what a queue pair has returned.
func (n *NIC) heed(e *Endpoint, wants qp.Wants) {
	e.holdsSequenceNak = wants&qp.AckIsSequenceNak != 0
	if e.path != nil {
		if wants&qp.FlightChanged != 0 {
			n.refund(e, e.InFlight())
		}
		if wants&trainNews != 0 {
			n.judgeTrains(e, wants)
		}
		if wants&qp.TimedOut != 0 {
			n.config.Silent(e.path)
		}
		if wants&qp.WantsAck != 0 {
			n.queueAck(e)
		}
	}
	if e.standing == idle && wants&(qp.WantsAnswer|qp.WantsRequest) != 0 {
		n.ready.push(e, ready)
	}
	if wants&qp.FlightChanged != 0 {
		n.Engine.Timers.FireBy(&e.timer, e.Deadline())
	}
}

func (n *NIC) queueAck(e *Endpoint) {
	if !e.acking {
		e.acking, n.acking = true, append(n.acking, e)
	}
}

func (n *NIC) tick(e *Endpoint, now clock.Instant) {
	if e.standing == paced {
		e.standing = idle
	}
	n.heed(e, e.Tick(now))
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
	due := n.acking
	n.acking = n.acking[:0] // those that stay are written back behind the one being read
	for _, e := range due {
		e.acking = false
		if e.cnpDue {
			e.cnpDue = false
			n.notifyPeer(e)
		}
		// A gap earns one NAK. If a full ring lost the packet that it asks for, the sender would stand still for
		// its whole ACK time-out.
		if e.holdsSequenceNak && n.overrun.Crowded() {
			n.queueAck(e)
		} else {
			n.heed(e, e.Acknowledge())
		}
	}
}

// turn lets one queue pair send, within its pacing and its peer's budget.
func (n *NIC) turn(e *Endpoint, was standing) (steps int) {
	budget := turnPackets
	if e.Pacer.Limiting() && e.MTU() != 0 && e.Failure() == nil {
		budget = min(budget, e.Pacer.Allowance(n.now, int(e.MTU())))
	}
	if budget == 0 {
		e.standing = paced
		n.Engine.Timers.FireBy(&e.timer, e.Pacer.ReadyAt(n.now))
		if was == admitted && e.path != nil {
			n.admit(e.path.peer)
		}
		return 0
	}
	e.sentBytes = 0
	var wants qp.Wants
	if e.Transport == bth.RC && e.path != nil {
		steps, wants = n.reliableTurn(e, was, budget)
	} else {
		steps, wants = e.Request(n.now, budget)
	}
	e.Pacer.Sent(n.now, e.sentBytes)
	n.heed(e, wants)
	return steps
}

func (n *NIC) reliableTurn(e *Endpoint, was standing, budget int) (steps int, wants qp.Wants) {
	p := e.path.peer
	tried, triedWants := n.tryAnswerTrain(e, budget)
	steps, wants = e.Answer(budget - tried)
	steps, wants = steps+tried, wants|triedWants&trainNews
	switch {
	case wants&qp.WantsRequest == 0:
	case was == admitted || p.hasBudget() || wants&qp.Failed != 0:
		before := e.InFlight()
		trial, trialWants := n.tryTrain(e, budget)
		requests, requestWants := e.Request(n.now, budget-trial)
		// Request knows nothing of an answer whose memory is not ready.
		parked := ^wants & qp.WantsAnswer
		steps, wants = steps+trial+requests, (wants|trialWants)&trainNews|requestWants&^parked
		e.charge(e.InFlight() - before)
	case wants&qp.WantsAnswer == 0:
		n.awaitBudget(e)
	}
	n.admit(p)
	return steps, wants
}
