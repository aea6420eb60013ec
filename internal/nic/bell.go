package nic

import (
	"slices"

	"github.com/roced/roced/internal/queue"
)

// Bell is a doorbell with the queue pairs in its slots. Each client has its own, and so can ring for no
// other's queue pairs.
type Bell struct {
	Doorbell *queue.Doorbell

	slots []*Endpoint
	free  []uint16
	open  lane
}

func (n *NIC) assignSlot(e *Endpoint, b *Bell) {
	if len(b.slots) == 0 {
		n.bells = append(n.bells, b)
		b.open.init(&n.open)
	}
	if last := len(b.free) - 1; last >= 0 {
		e.slot, b.free = b.free[last], b.free[:last]
	} else {
		e.slot, b.slots = uint16(len(b.slots)), append(b.slots, nil)
	}
	e.bell, b.slots[e.slot] = b, e
}

// freeSlot forgets a bell with its last queue pair, so that its memory may go.
func (n *NIC) freeSlot(e *Endpoint) {
	b := e.bell
	b.slots[e.slot], b.free = nil, append(b.free, e.slot)
	if len(b.free) == len(b.slots) {
		b.slots, b.free = nil, nil
		n.bells = slices.DeleteFunc(n.bells, func(other *Bell) bool { return other == b })
	}
}

func (n *NIC) answerBells() {
	for _, b := range n.bells {
		n.rung = b.Doorbell.Answer(n.rung[:0], len(b.slots))
		for _, slot := range n.rung {
			if int(slot) < len(b.slots) && b.slots[slot] != nil {
				n.Review(b.slots[slot])
			}
		}
	}
}

// Resume wakes a doorbell's queue pairs, whose memory is ready again.
func (n *NIC) Resume(b *Bell) {
	n.Engine.Resume()
	b.Visit(0, len(b.slots), n.Review)
}

// RequestWakeup asks every producer for a wake-up, and reports whether the engine may now sleep. CancelWakeup must follow.
func (n *NIC) RequestWakeup() bool {
	for _, b := range n.bells {
		if !b.Doorbell.RequestWakeup() {
			return false
		}
	}
	return true
}

// CancelWakeup says that the engine is polling again.
func (n *NIC) CancelWakeup() {
	for _, b := range n.bells {
		b.Doorbell.CancelWakeup()
	}
}

// Advise tells every client on which CPU the engine runs, and how many of them nap for each core.
func (n *NIC) Advise(cpu, cores int) {
	napping := 0
	for _, b := range n.bells {
		if b.Doorbell.Napping() {
			napping++
		}
	}
	for _, b := range n.bells {
		b.Doorbell.Advise(cpu, napping/cores)
	}
}

// Bells returns the doorbells that have queue pairs.
func (n *NIC) Bells() []*Bell { return slices.Clone(n.bells) }

// Visit calls f for the queue pairs in a range of slots, and reports whether more slots follow.
func (b *Bell) Visit(first, count int, f func(*Endpoint)) (more bool) {
	for slot := first; slot < min(first+count, len(b.slots)); slot++ {
		if e := b.slots[slot]; e != nil {
			f(e)
		}
	}
	return first+count < len(b.slots)
}

// Endpoints returns every queue pair, by doorbell and slot.
func (n *NIC) Endpoints() []*Endpoint {
	endpoints := make([]*Endpoint, 0, len(n.endpoints))
	for _, b := range n.bells {
		endpoints = append(endpoints, b.slots...)
	}
	return slices.DeleteFunc(endpoints, func(e *Endpoint) bool { return e == nil })
}
