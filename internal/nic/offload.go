package nic

import (
	"fmt"
	"math"

	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/route"
)

// Offload says when packets leave in trains, on a link that can send them.
type Offload string

// The settings. The zero value is OffloadAuto.
const (
	OffloadAuto Offload = "auto" // to peers that have shown that they take trains
	OffloadOn   Offload = "on"
	OffloadOff  Offload = "off"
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
	doubted    bool // only a trial of our own can prove trains again
	strikes    int

	trial        *Endpoint
	trialAcked   uint64 // the endpoint's count of acknowledged packets that ends the trial
	trialRepeats uint64
}

func (n *NIC) newTrains(hop route.Hop) trains {
	switch {
	case n.config.Offload == OffloadOff:
		return trains{trainLimit: 1}
	case n.config.Offload == OffloadOn, hop.Local, n.wire.info.Backend == "memory":
		return trains{trainLimit: anyLength}
	}
	return trains{trainLimit: 1, undecided: true}
}

// sawTrain takes an intact train from the peer as proof, which READ responses and UC have no ACK to give.
func (t *trains) sawTrain() {
	if t.undecided && !t.doubted {
		t.trainLimit = anyLength
	}
}

// doubt goes back to single packets after a silence that trains may have caused.
func (t *trains) doubt() {
	if t.undecided && t.trainLimit > 1 {
		t.trainLimit, t.doubted = 1, true
	}
}

func (t *trains) dropTrial(e *Endpoint) {
	if t.trial == e {
		t.trial = nil
	}
}

func (n *NIC) wantsTrial(e *Endpoint) bool {
	t := &e.path.peer.trains
	return t.undecided && t.trainLimit == 1 && t.trial == nil && n.wire.info.MaxTrain > 0 &&
		e.Attributes().Retry >= trialRetries
}

// runTrial sends two requests, as one train if their sizes allow.
func (n *NIC) runTrial(e *Endpoint) (sent int) {
	t := &e.path.peer.trains
	n.wire.close()
	before := n.counters.TxTrains
	t.trainLimit = 2
	sent, _ = e.Request(n.now, 2)
	t.trainLimit = 1
	if n.wire.close(); n.counters.TxTrains > before {
		t.trial, t.trialRepeats = e, e.Stats.RetransmittedPackets
		t.trialAcked = e.Stats.AckedPackets + uint64(e.InFlight())
	}
	return sent
}

func (n *NIC) judgeTrial(e *Endpoint) {
	p := e.path.peer
	switch {
	case e.Failure() != nil:
		p.trial = nil
	case e.Stats.AckedPackets < p.trialAcked:
	case e.Stats.RetransmittedPackets == p.trialRepeats:
		p.trial, p.strikes, p.trainLimit = nil, 0, anyLength
	default:
		p.trial = nil
		if p.strikes++; p.strikes == maxStrikes {
			p.undecided = false
			n.counters.OffloadRefused++
			n.config.Report(qp.Event{Kind: qp.OffloadRefused, Number: uint32(e.Number),
				Err: fmt.Errorf("%v acknowledges single packets but not trains", p.address)})
		}
	}
}
