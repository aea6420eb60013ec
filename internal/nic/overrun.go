package nic

import (
	"slices"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/dcqcn"
)

const (
	// windowedBacklog is the most that another roced puts in the ring: its window, and some ACKs.
	windowedBacklog = congestion.NearbyWindow + 2*receiveBatch
	// CNPs leave between batches, so these are short during an overrun, and shortest while the backlog rises.
	overrunBatch, risingBatch = 8, 1
	turnsToForget             = 8
)

// overrun slows the senders that fill the receive ring faster than the engine empties it.
type overrun struct {
	dcqcn.Ring
	// senders are the connected queue pairs whose peers get CNPs. Those at the head of the ring alone would
	// be too few: a card must hear on each of its queue pairs every few microseconds.
	senders []*Endpoint
	// Time here counts the frames that were taken during overruns.
	taken    int
	heardAt  int // the last packet that a CNP could slow
	capacity int
}

// batch returns how many frames to take from the wire.
func (o *overrun) batch() int {
	switch {
	case o.Overrun() && o.taken-o.heardAt > o.capacity:
		return receiveBatch
	case o.Rising():
		return risingBatch
	case o.Overrun():
		return overrunBatch
	}
	return receiveBatch
}

// watchRing follows a Receive on the wire. A small batch has emptied the ring, so the link is not asked.
func (n *NIC) watchRing(taken int) {
	o := &n.overrun
	if taken < receiveBatch/2 && !o.Overrun() && !o.Rising() || n.wire.info.Lossless {
		return
	}
	waiting, capacity := n.wire.link.Backlog()
	o.Observe(n.now, dcqcn.Sample{Taken: taken, Waiting: waiting, Capacity: capacity, Senders: len(o.senders)})
	if o.Overrun() {
		o.taken, o.capacity = o.taken+taken, capacity
	} else if len(o.senders) > 0 {
		o.forgetSenders(func(*Endpoint) bool { return true })
	}
}

// heedsCNPs reports whether the packet in hand is one that a CNP would slow. As at a switch, that takes a
// sender which marks its packets ECN-capable.
func (a *arrival) heedsCNPs() bool {
	op := a.packet.Opcode()
	return a.network.ECN() != 0 && !a.looped && op != bth.Acknowledge && op != bth.CNP
}

// noteSender sees each packet for a connected queue pair during an overrun, even one that follows a gap.
func (n *NIC) noteSender(e *Endpoint) {
	o := &n.overrun
	if e.path == nil || n.arrival.source != e.path.hop.Destination || !n.arrival.heedsCNPs() {
		return
	}
	if !e.amongSenders {
		e.amongSenders, o.senders = true, append(o.senders, e)
	}
	e.heardAt, o.heardAt = o.taken, o.taken
}

// noteDatagramSender gives a round's CNP to the source of the batch's first datagram for a queue pair.
func (n *NIC) noteDatagramSender(e *Endpoint) {
	o := &n.overrun
	if !n.arrival.heedsCNPs() {
		return
	}
	o.heardAt = o.taken
	if o.RoundDue() && e.heardAt != o.taken && n.mayAnswerDatagram(e) {
		e.heardAt = o.taken
		n.countOverrunCNP(n.notifyDatagramSource())
	}
}

// notifySenders sends a round of CNPs. A sender is forgotten once the ring has turned several times
// without a packet of its: a full ring may lose them all for a while.
func (n *NIC) notifySenders() {
	o := &n.overrun
	o.forgetSenders(func(e *Endpoint) bool { return e.path == nil || o.taken-e.heardAt > turnsToForget*o.capacity })
	for _, e := range o.senders {
		n.countOverrunCNP(n.notifyPeer(e))
	}
}

func (n *NIC) countOverrunCNP(sent bool) {
	if sent {
		n.counters.OverrunCNPSent++
	}
}

func (o *overrun) forgetSenders(gone func(*Endpoint) bool) {
	for _, e := range o.senders {
		e.amongSenders = !gone(e)
	}
	o.senders = slices.DeleteFunc(o.senders, func(e *Endpoint) bool { return !e.amongSenders })
}
