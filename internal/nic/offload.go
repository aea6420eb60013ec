package nic

import (
	"fmt"
	"math"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

const (
	anyLength = math.MaxInt
	// Trains are given up after six failed trials in a row, as plain loss fails some. A congested path fails many.
	strike, congestedStrike, maxStrikes = 4, 1, 6 * strike
	// trainSilence is how long a path must have delivered nothing before a time-out can be the trains' fault.
	trainSilence = time.Millisecond
	// trialRetries is the least retry count of a queue pair that can afford to lose a trial.
	trialRetries = 3
	// answerTrialGap keeps one burst of loss from failing the trials of many queue pairs. They do not take turns as
	// requesters do, since a peer that stops reading never gives its verdict.
	answerTrialGap = 10 * time.Millisecond
)

// trains finds out whether a peer takes trains. Cut into packets, a train has UDP checksums, and IP IDs
// that a NIC chose; either could make a card drop it. So a peer first gets one train of two packets among
// single ones. If that is acknowledged with no retransmission, trains are safe.
type trains struct {
	trainLimit    int // packets in a frame
	undecided     bool
	suspended     bool // only a trial of our own can prove trains again
	strikes       int
	trial         *Endpoint     // whose trial is in flight
	answerTrialAt clock.Instant // the earliest for the next trial among READ responses
}

func (n *NIC) newTrains(hop route.Hop) trains {
	switch {
	case n.config.Offload == rdma.OffloadOff:
		return trains{trainLimit: 1}
	case n.config.Offload == rdma.OffloadOn, hop.Local, n.wire.info.Backend == "memory":
		return trains{trainLimit: anyLength}
	}
	return trains{trainLimit: 1, undecided: true}
}

// sawTrain takes an intact train from the peer as proof, which UC has no ACK to give.
func (t *trains) sawTrain() {
	if t.undecided && !t.suspended {
		t.trainLimit = anyLength
	}
}

// suspend goes back to single packets after a silence that trains may have caused.
func (t *trains) suspend() {
	if t.undecided && t.trainLimit > 1 {
		t.trainLimit, t.suspended = 1, true
	}
}

func (t *trains) dropTrial(e *Endpoint) {
	if t.trial == e {
		t.trial = nil
	}
}

func (n *NIC) trialDue(e *Endpoint, budget int) bool {
	t := &e.path.peer.trains
	return t.undecided && t.trainLimit == 1 && t.trialFree(e) && n.wire.info.MaxTrain > 0 && budget >= 2 && canAffordTrial(e)
}

// trialFree lets a queue pair that is known to be alive go ahead of one that may be dead.
func (t *trains) trialFree(e *Endpoint) bool {
	return t.trial == nil || !t.trial.Watching() || e.Heard() && !t.trial.Heard()
}

// canAffordTrial takes our retry count for the peer's too. A queue pair that only responds was never given one.
func canAffordTrial(e *Endpoint) bool {
	return e.State() == queue.ReadyToReceive || e.Attributes().Retry >= trialRetries
}

// sendPair lets two packets join if their sizes allow, and reports whether they did.
func (n *NIC) sendPair(t *trains, send func()) bool {
	n.wire.close()
	before := n.counters.TxTrains
	t.trainLimit = 2
	send()
	t.trainLimit = 1
	n.wire.close()
	return n.counters.TxTrains > before
}

// tryTrain makes a trial of two requests, if one is due.
func (n *NIC) tryTrain(e *Endpoint, turn qp.Turn) (sent int, wants qp.Wants) {
	t := &e.path.peer.trains
	pair := qp.Turn{Steps: 2, Share: turn.Share}
	if n.trialDue(e, turn.Steps) && e.MayWatch() && n.sendPair(t, func() { sent, wants = e.Request(n.now, pair) }) {
		t.trial = e
		e.Watch()
	}
	return sent, wants
}

// tryAnswerTrain is tryTrain with two READ responses, for a peer that only reads.
func (n *NIC) tryAnswerTrain(e *Endpoint, budget int) (sent int, wants qp.Wants) {
	t := &e.path.peer.trains
	if !n.trialDue(e, budget) || n.now < t.answerTrialAt {
		return 0, 0
	}
	if first, ok := e.WatchableAnswers(); ok && n.sendPair(t, func() { sent, wants = e.Answer(n.now, 2) }) {
		t.answerTrialAt = n.now.Add(answerTrialGap)
		e.WatchAnswers(first)
	}
	return sent, wants
}

// trainNews is what a queue pair tells that bears on trains.
const trainNews = qp.TimedOut | qp.AnswersLost | qp.WatchedDelivered | qp.WatchedRepeated |
	qp.WatchedAnswersDelivered | qp.WatchedAnswersRepeated

func (n *NIC) judgeTrains(e *Endpoint, news qp.Wants) {
	p := e.path.peer
	congested := p.Pushes.Congested(n.now) || p.Answers.Limiting()
	// A queue pair that was never answered may be dead, while trains serve the others well.
	timedOut := news&qp.TimedOut != 0 && (p.Pushes.SilentFor(n.now, trainSilence) || e.Heard() && !congested)
	if timedOut || news&qp.AnswersLost != 0 {
		p.suspend()
	}
	switch {
	case !p.undecided:
	case news&(qp.WatchedDelivered|qp.WatchedAnswersDelivered) != 0:
		p.strikes, p.trainLimit = 0, anyLength
	case news&(qp.WatchedRepeated|qp.WatchedAnswersRepeated) == 0, p.trainLimit > 1: // another trial may have settled it
	case congested:
		n.strike(e, congestedStrike)
	default:
		n.strike(e, strike)
	}
}

func (n *NIC) strike(e *Endpoint, weight int) {
	p := e.path.peer
	p.strikes += weight
	if p.strikes >= maxStrikes {
		p.undecided = false
		n.counters.OffloadRefused++
		n.config.Report(rdma.Event{Kind: rdma.OffloadRefused, Number: uint32(e.Number),
			Err: fmt.Errorf("%v acknowledges single packets but not trains", p.address)})
	}
}
