package nic

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/dcqcn"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// MaxQPs bounds the queue pairs of a NIC.
const MaxQPs = queue.Slots

// Endpoint is a queue pair with its place in the NIC.
type Endpoint struct {
	*qp.QP
	Pacer dcqcn.Pacer

	nic    *NIC
	bell   *Bell
	slot   uint16
	path   *Path // nil on UD, and before RTR
	groups []netip.Addr
	timer  clock.Timer

	lanes             *lanes // on RC, with a path
	requests, answers job
	paced             bool // until its timer, by its rate limit or DCQCN
	sentBytes         int  // in this turn

	urgent           qp.Wants // why it is on the NIC's list for that
	answered         bool     // it is on the NIC's list for a review
	acking           bool     // it is on the NIC's list for ACKs and CNPs
	holdsSequenceNak bool
	cnpDue           bool
	cnpAt            clock.Instant // no CNP before this

	ids          icrc.Trail // of its packets, on a link that hides them
	amongSenders bool       // of an overrun
	heardAt      int        // as in overrun
}

// Slot returns the endpoint's doorbell slot.
func (e *Endpoint) Slot() uint16 { return e.slot }

// Path returns the way to the connected peer, or nil.
func (e *Endpoint) Path() *Path { return e.path }

// Add makes a queue pair on a doorbell. With a number of zero it draws a random one.
func (n *NIC) Add(config qp.Config, bell *Bell) (*Endpoint, error) {
	switch {
	case len(n.endpoints) >= MaxQPs:
		return nil, fmt.Errorf("the device has its limit of %d queue pairs: close some", MaxQPs)
	case config.Number == 0:
		for config.Number.Reserved() || n.endpoints[config.Number] != nil {
			config.Number = bth.QPN(n.config.Random.Uint32N(uint32(bth.MulticastQPN)))
		}
	case config.Number.Reserved():
		return nil, fmt.Errorf("queue pair number %#x is reserved: use 2 to 0xfffffe", uint32(config.Number))
	case n.endpoints[config.Number] != nil:
		return nil, rdma.ErrQPNTaken
	}
	e := &Endpoint{nic: n}
	config.Wire = (*wire)(e)
	e.QP = n.Engine.New(config)
	e.requests.init(e)
	e.answers.init(e)
	e.timer.Fire = func(now clock.Instant) { n.tick(e, now) }
	n.assignSlot(e, bell)
	n.endpoints[config.Number] = e
	return e, nil
}

// Remove ends a queue pair without completions.
func (n *NIC) Remove(e *Endpoint) error {
	var err error
	for len(e.groups) > 0 {
		err = errors.Join(err, n.Leave(e, e.groups[0]))
	}
	err = errors.Join(err, e.Modify(&rdma.Attributes{State: queue.Reset}, rdma.SetState, 0))
	n.SetPath(e, nil)
	n.Engine.Timers.Stop(&e.timer)
	e.Close()
	delete(n.endpoints, e.Number)
	n.freeSlot(e)
	n.lastEndpoint = nil
	return err
}

// SetPath connects a queue pair to a path from NewPath, or to none, and releases the one it had. Review must follow.
func (n *NIC) SetPath(e *Endpoint, path *Path) {
	e.requests.cancel()
	e.answers.cancel()
	if e.lanes != nil {
		p := e.path.peer
		e.SetPeer(nil)
		p.leave(e.bell)
		p.dropTrial(e)
		n.wake(&p.pushing)
		n.wake(&p.fetching)
	}
	if e.path != nil {
		n.ReleasePath(e.path)
	}
	e.path, e.lanes, e.cnpDue, e.holdsSequenceNak = path, nil, false, false
	if path != nil && e.Transport == bth.RC {
		e.lanes = path.peer.join(e.bell)
		e.SetPeer(path.peer.Peer)
	}
}
