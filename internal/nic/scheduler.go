package nic

import (
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/qp"
)

// stepPackets is what one step sends before the NIC listens again.
const stepPackets = 64

const wantsTurn = qp.WantsRequest | qp.WantsFetch

// Review follows whatever is done to a queue pair from outside the NIC.
func (n *NIC) Review(e *Endpoint) { n.heed(e, e.Wants()) }

// heed acts on what a queue pair has returned.
func (n *NIC) heed(e *Endpoint, wants qp.Wants) {
	e.holdsSequenceNak = wants&qp.AckIsSequenceNak != 0
	if e.path != nil {
		n.heedConnected(e, wants)
	}
	if wants&wantsTurn != 0 && !e.paced {
		n.enqueue(&e.requests, e.laneFor(wants))
	}
	if wants&qp.FlightChanged != 0 {
		n.Engine.Timers.FireBy(&e.timer, e.Deadline())
	}
}

func (n *NIC) heedConnected(e *Endpoint, wants qp.Wants) {
	if p := e.path.peer; wants&qp.FlightChanged != 0 {
		n.wake(&p.pushing)
		n.wake(&p.fetching)
	}
	if wants&trainNews != 0 {
		n.judgeTrains(e, wants)
	}
	if wants&qp.TimedOut != 0 {
		n.config.Silent(e.path)
	}
	if wants&qp.ExecutedKept != 0 {
		e.bell.Doorbell.NoteWrite()
	}
	if wants&qp.WantsAck != 0 {
		n.queueAck(e)
	}
	if wants&qp.WantsAnswer != 0 && !e.paced {
		n.enqueue(&e.answers, &e.lanes.answers)
	}
	if urgent := wants & (qp.WantsRepair | qp.AnswerOverdue); urgent != 0 {
		if e.urgent == 0 {
			n.urgent = append(n.urgent, e)
		}
		e.urgent |= urgent
	}
}

func (n *NIC) queueAck(e *Endpoint) {
	if !e.acking {
		e.acking, n.acking = true, append(n.acking, e)
	}
}

func (n *NIC) tick(e *Endpoint, now clock.Instant) {
	e.paced = false
	n.heed(e, e.Tick(now))
}

// serve sends the ACKs that are due and gives queue pairs their turns. It reports whether any made a step, or remain.
func (n *NIC) serve() (busy bool) {
	budget := stepPackets
	busy = n.serveUrgent()
	for budget > 0 && !n.ready.empty() && !n.linkFull() {
		g := n.ready.first.owner
		g.place.leave()
		if g.idle() {
			continue
		}
		j, l, packets := n.next(g)
		if j == nil {
			continue
		}
		if budget < stepPackets || j.endpoint.InFlight() > 0 {
			n.acknowledge() // ahead of a stream, but behind a lone reply that a program is waiting for
		}
		steps := n.turn(j.endpoint, l, packets)
		n.wake(g)
		budget, busy = budget-max(1, steps), busy || steps > 0
	}
	n.acknowledge()
	return busy || !n.ready.empty() || len(n.acking) > 0
}

func (n *NIC) linkFull() bool { return n.wire.full || n.loopback.full }

// serveUrgent sends one packet for each that the peer has asked for again, outside the limits of its path. The packets
// behind a gap hold their part of the window until it is mended, and the lost one has left room for it.
func (n *NIC) serveUrgent() (busy bool) {
	for len(n.urgent) > 0 {
		e := n.urgent[len(n.urgent)-1]
		n.urgent = n.urgent[:len(n.urgent)-1]
		wants := e.urgent
		e.urgent = 0
		if wants&qp.WantsRepair != 0 {
			busy = n.jumpQueue(&e.requests) || busy
		}
		if wants&qp.AnswerOverdue != 0 {
			busy = n.jumpQueue(&e.answers) || busy
		}
	}
	return busy
}

// jumpQueue gives a job a turn of one packet, unless its whole turn is next anyway.
func (n *NIC) jumpQueue(j *job) (sent bool) {
	l := j.lane
	if l == nil || l.jobs.first == l.jobs.last && l.gate.hasOnly(l) && l.gate.grant(n.now) > 0 {
		return false
	}
	j.cancel()
	return n.turn(j.endpoint, l, 1) > 0
}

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

// turn lets one queue pair use what a lane's gate has granted, within its own pacing.
func (n *NIC) turn(e *Endpoint, l *lane, packets int) (steps int) {
	allowed := congestion.MaxTurn
	if e.Pacer.Limiting() && e.MTU() != 0 && e.Failure() == nil {
		allowed = min(allowed, e.Pacer.Allowance(n.now, int(e.MTU())))
	}
	if allowed == 0 {
		e.paced = true
		n.Engine.Timers.FireBy(&e.timer, e.Pacer.ReadyAt(n.now))
		return 0
	}
	g := l.gate
	if g.window != nil && e.Silent() && !g.idle() { // it is likely dead, and one packet will tell
		packets = 1
	}
	e.sentBytes = 0
	var wants qp.Wants
	switch turn := (qp.Turn{Steps: min(packets, allowed), Share: &l.share}); g.kind {
	case answerGate:
		steps, wants = n.answerTurn(e, turn.Steps)
	case pushGate:
		steps, wants = n.pushTurn(e, turn)
	case fetchGate:
		turn.Steps, turn.Responses, turn.Alone = allowed, packets, g.idle() && packets > congestion.Overdraft
		fallthrough
	default:
		steps, wants = e.Request(n.now, turn)
	}
	if g.kind != answerGate { // Request knows nothing of an answer whose memory is not ready
		wants &^= qp.WantsAnswer
	}
	e.Pacer.Sent(n.now, e.sentBytes)
	n.heed(e, wants)
	return steps
}

func (n *NIC) pushTurn(e *Endpoint, turn qp.Turn) (steps int, wants qp.Wants) {
	tried, triedWants := n.tryTrain(e, turn)
	turn.Steps -= tried
	steps, wants = e.Request(n.now, turn)
	return tried + steps, wants | triedWants&trainNews
}

func (n *NIC) answerTurn(e *Endpoint, packets int) (steps int, wants qp.Wants) {
	tried, triedWants := n.tryAnswerTrain(e, packets)
	steps, wants = e.Answer(n.now, packets-tried)
	return tried + steps, wants | triedWants&trainNews
}
