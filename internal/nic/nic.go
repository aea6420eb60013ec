// Package nic is the engine's step function. It takes frames from a link, finds their queue pairs,
// fires timers and frames what the queue pairs send. One goroutine owns a NIC; no packet costs a lock, an
// allocation or a system call of its own.
package nic

import (
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/rdma"
)

const (
	receiveBatch = 64
	// maxTimerDeferrals bounds the steps for which a flood can keep timers from firing.
	maxTimerDeferrals = 256
	// gatherEach is about what the engine takes for a packet, so that gathering costs a WRITE little time.
	gatherEach, gatherMost = 300 * time.Nanosecond, 10 * time.Microsecond
)

// Config sets up a NIC.
type Config struct {
	Offload rdma.Offload
	// NoECN leaves packets unmarked, so that a congested switch drops them instead.
	NoECN  bool
	Random *rand.Rand
	Report func(rdma.Event)
	// Silent is told of a path whose peer has stopped answering.
	Silent func(*Path)
}

// NIC is one port and its queue pairs.
type NIC struct {
	Engine qp.Engine

	config   Config
	counters rdma.Counters
	tap      link.Tap
	wire     framer
	loopback framer // made for the first path to one of our own addresses

	loopWrapper LoopWrapper // usually nil

	endpoints map[bth.QPN]*Endpoint
	bells     []*Bell // those that have queue pairs
	handles   map[uint32]*Path
	peers     map[netip.Addr]*peer
	ours      map[netip.Addr]bool
	groups    map[netip.Addr][]*Endpoint

	frames       [receiveBatch]link.Frame
	arrival      arrival
	lastEndpoint *Endpoint // packets come in runs
	lastOurs     netip.Addr
	backlogged   bool // the last receive filled its batch
	deferrals    int
	overrun      overrun
	senders      senders

	rung     []uint16
	ready    list[*gate]
	open     gate
	urgent   []*Endpoint
	answered []*Endpoint
	acking   []*Endpoint
	now      clock.Instant
	cnp      [bth.Size + bth.CNPPayload]byte
	cnpPath  Path

	management management
}

// New makes a NIC on a link, which stays the caller's to close.
func New(l link.Link, config Config) *NIC {
	n := &NIC{
		config:    config,
		endpoints: map[bth.QPN]*Endpoint{},
		handles:   map[uint32]*Path{},
		peers:     map[netip.Addr]*peer{},
		groups:    map[netip.Addr][]*Endpoint{},
	}
	n.Engine = qp.Engine{Keys: mr.NewTable(config.Random), Report: config.Report}
	n.initGate(&n.open, openGate)
	n.overrun.Windowed = windowedBacklog
	n.wire.attach(l, &n.counters)
	return n
}

// Link returns the link in use.
func (n *NIC) Link() link.Link { return n.wire.link }

// SetLink swaps the link between steps, to put a wrapper around it or take one away.
func (n *NIC) SetLink(l link.Link) {
	pending := n.wire.pending // the link beneath still wants its Flush
	n.wire.attach(l, &n.counters)
	n.wire.pending = pending
}

// SetTap shows a tap every packet that arrives from now on. Nil ends that.
func (n *NIC) SetTap(tap link.Tap) { n.tap = tap }

// Close releases the NIC's own resources.
func (n *NIC) Close() error {
	if n.loopback.link == nil {
		return nil
	}
	return n.loopback.link.Close()
}

// Poll is one step: Receive, then Transmit. It reports whether there was anything to do.
func (n *NIC) Poll(now clock.Instant) bool {
	received := n.Receive(now)
	return n.Transmit(now) || received
}

// Receive takes one batch of frames, and reports whether there were any.
func (n *NIC) Receive(now clock.Instant) bool {
	n.now, n.arrival.reached = now, nil
	batch := n.overrun.batch()
	count := n.wire.link.Receive(n.frames[:batch])
	n.backlogged = count == batch
	n.watchRing(count)
	n.receiveFrames(n.frames[:count], false)
	if n.overrun.RoundDue() {
		n.notifySenders()
	}
	if n.loopback.link != nil {
		count += n.receiveLooped()
	}
	n.endBatch()
	return count > 0
}

func (n *NIC) endBatch() {
	n.reviewAnswered()
	n.Engine.Keys.Flush()
}

// Gather returns how long to let frames collect after a Receive that caught up with a long WRITE. Each look at
// the receive ring takes its cache lines from the core that fills it.
func (n *NIC) Gather() time.Duration {
	a := &n.arrival
	if a.reached == nil || a.inTrain || a.looped || n.backlogged {
		return 0
	}
	return min(time.Duration(a.reached.PacketsToCome())*gatherEach, gatherMost)
}

// Transmit answers the doorbell, fires timers and sends one batch. It reports whether it sent anything or
// has more to send.
func (n *NIC) Transmit(now clock.Instant) bool {
	n.now = now
	n.answerBells()
	// After a stall the answer that a timer waits for may be in the receive ring already.
	n.deferrals++
	if !n.backlogged || n.deferrals > maxTimerDeferrals {
		n.deferrals = 0
		n.Engine.Timers.Run(now)
	}
	n.offerLoans()
	busy := n.serve()
	busy = n.wire.flush(now) || busy
	if n.loopback.link != nil {
		busy = n.loopback.flush(now) || busy
		n.settleLoans()
	}
	return busy
}

// Deadline returns when an idle NIC must be polled, if no frame arrives and no doorbell rings.
func (n *NIC) Deadline() clock.Instant {
	if n.loopWrapper != nil {
		return min(n.Engine.Timers.Next(), n.loopWrapper.Deadline())
	}
	return n.Engine.Timers.Next()
}

// Counters returns the present counts.
func (n *NIC) Counters() rdma.Counters {
	c := n.counters
	c.TransportCounters, c.Link = n.Engine.Counters, n.wire.link.Drops()
	return c
}
