package nic

import (
	"fmt"
	"math"

	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

const (
	anyLength = math.MaxInt
	// maxStrikes is how many trials in a row must fail before trains are given up, as plain loss fails some.
	maxStrikes = 6
	// trialRetries is the least retry count of a queue pair that can afford to lose a trial.
	trialRetries = 3
)

// trains finds out whether a peer takes trains. Cut into packets, a train has UDP checksums, and IP IDs
// that a NIC chose; either could make a card drop it. So a peer first gets one train of two packets among
// single ones. If that is acknowledged with no retransmission, trains are safe.
type trains struct {
	trainLimit int // packets in a frame
	undecided  bool
	suspended  bool // only a trial of our own can prove trains again
	strikes    int
	trial      *Endpoint // whose trial is in flight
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

// sawTrain takes an intact train from the peer as proof, which READ responses and UC have no ACK to give.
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

// tryTrain makes a trial if one is due: it sends two requests, as one train if their sizes allow.
func (n *NIC) tryTrain(e *Endpoint, budget int) (sent int, wants qp.Wants) {
	t := &e.path.peer.trains
	if !t.undecided || t.trainLimit > 1 || t.trial != nil || n.wire.info.MaxTrain == 0 || budget < 2 || e.Attributes().Retry < trialRetries {
		return 0, 0
	}
	n.wire.close()
	before := n.counters.TxTrains
	t.trainLimit = 2
	sent, wants = e.Request(n.now, 2)
	t.trainLimit = 1
	n.wire.close()
	if n.counters.TxTrains > before {
		t.trial = e
		e.Watch()
	}
	return sent, wants
}

// trainNews is what a queue pair tells that bears on trains.
const trainNews = qp.Failed | qp.TimedOut | qp.AnswersLost | qp.WatchedDelivered | qp.WatchedRepeated

func (n *NIC) judgeTrains(e *Endpoint, news qp.Wants) {
	p := e.path.peer
	if news&(qp.TimedOut|qp.AnswersLost) != 0 {
		p.suspend()
	}
	switch {
	case p.trial != e:
	case news&qp.Failed != 0:
		p.trial = nil
	case news&qp.WatchedDelivered != 0:
		p.trial, p.strikes, p.trainLimit = nil, 0, anyLength
	case news&qp.WatchedRepeated != 0:
		p.trial = nil
		p.strikes++
		if p.strikes == maxStrikes {
			p.undecided = false
			n.counters.OffloadRefused++
			n.config.Report(rdma.Event{Kind: rdma.OffloadRefused, Number: uint32(e.Number),
				Err: fmt.Errorf("%v acknowledges single packets but not trains", p.address)})
		}
	}
}
