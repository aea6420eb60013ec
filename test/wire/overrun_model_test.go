package wire_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/rdma"
)

const (
	// What sending takes from the host's time: a system call for each Flush, and the kernel's work for each frame.
	flushCost, sendCost = time.Microsecond, 300 * time.Nanosecond
	// oneWay is from one side's decision to the other's ring, with a switch between.
	oneWay = 5 * time.Microsecond
	// fewSlots is how many messages a queue pair of endless depth writes before it reuses memory: more than one batch holds.
	fewSlots = 8
)

// slowHost is the link of an engine that a card overruns. It keeps the engine's clock, which each frame moves on.
type slowHost struct {
	tap
	run       *overrun
	busyUntil time.Duration
	ring      []cardPacket
	lent      int // frames keep their places in the ring until the next Receive
}

func (h *slowHost) Receive(frames []link.Frame) int {
	h.lent = min(len(frames), len(h.ring))
	for i, k := range h.ring[:h.lent] {
		frames[i] = link.Frame{Data: h.run.frame(k)}
	}
	h.ring = h.ring[h.lent:]
	h.busyUntil += time.Duration(float64(h.lent*h.run.mtu) * 8e9 / h.run.drainRate)
	return h.lent
}

func (h *slowHost) Backlog() (waiting, capacity int) {
	if h.run.hideBacklog {
		return 0, h.run.ring
	}
	return len(h.ring), h.run.ring
}

func (h *slowHost) Flush() bool {
	h.busyUntil += flushCost + time.Duration(len(h.sent))*sendCost
	for _, frame := range h.sent {
		k, err := parse(frame, h.run.mtu)
		h.run.peer.must(err)
		h.run.checkAcknowledged(k)
		h.run.toCard.put(h.busyUntil+oneWay, k)
	}
	h.sent = nil
	return false
}

// cable delivers in order, each at its time.
type cable[T any] struct {
	items []T
	due   []time.Duration
}

func (c *cable[T]) put(due time.Duration, item T) {
	c.items, c.due = append(c.items, item), append(c.due, due)
}

func (c *cable[T]) take(now time.Duration, deliver func(T)) {
	for ; len(c.due) > 0 && c.due[0] <= now; c.items, c.due = c.items[1:], c.due[1:] {
		deliver(c.items[0])
	}
}

// overrunSetup describes a card that writes to a slower engine.
type overrunSetup struct {
	dcqcn           *cardSettings
	drainRate       float64 // bits of payload a second
	ring, mtu, qps  int
	depth, messages int
	hideBacklog     bool // the engine is never told of a frame that waits, and so sends no CNP
}

// slots lets no message overwrite one that is unacknowledged, if it can. A gap that fills executes many at once.
func (s overrunSetup) slots() int {
	if s.depth == endless {
		return fewSlots
	}
	return s.depth
}

// overrun is the simulation of a card and an engine.
type overrun struct {
	overrunSetup
	peer   *peer
	card   card
	host   slowHost
	toHost cable[cardPacket]
	toCard cable[packet]
	now    time.Duration
	source []byte

	numbers       []uint32 // the engine's queue pairs
	checked       []int    // the messages of each that were compared
	arrived, lost int
}

func newOverrun(t *testing.T, s overrunSetup) *overrun {
	o := &overrun{overrunSetup: s, source: noise(1, 2*cardMessage), checked: make([]int, s.qps)}
	o.card, o.host.run = card{mtu: s.mtu, depth: s.depth, messages: s.messages}, o
	o.peer = newPeer(t, func(u *setup) {
		u.wire, u.size, u.MTU, u.unconnected = &o.host, s.qps*s.slots()*cardMessage, bth.MTU(s.mtu), true
	})
	for i := range s.qps {
		a := o.peer.setup.Attributes
		a.RemoteQPN = peerQPN + bth.QPN(i)
		o.numbers = append(o.numbers, uint32(o.peer.another(rdma.QPConfig{}, a).Number()))
		o.card.qps = append(o.card.qps, &cardQP{index: i, limiter: rateLimiter{cardSettings: s.dcqcn}})
	}
	return o
}

// message returns where a message goes in the region, and its bytes, which differ from its neighbours'.
func (o *overrun) message(qp, index int) (offset int, data []byte) {
	return (qp*o.slots() + index%o.slots()) * cardMessage, o.source[(index*o.qps+qp)%cardMessage:][:cardMessage]
}

func (o *overrun) frame(c cardPacket) []byte {
	count := o.card.packetsPerMessage()
	offset, data := o.message(c.qp, c.number/count)
	k := packet{op: writeMiddle, qpn: o.numbers[c.qp], psn: uint32(c.number), migReq: true, payload: data[c.number%count*o.mtu:][:o.mtu]}
	switch c.number % count {
	case 0:
		k.op, k.addr, k.rkey, k.length = writeFirst, base+uint64(offset), o.peer.region.Key, cardMessage
	case count - 1:
		k.op, k.ask = writeLast, true
	}
	k.tos = ect0
	return o.peer.address(k).frame()
}

// checkAcknowledged compares each message with the memory as the engine acknowledges it.
func (o *overrun) checkAcknowledged(k packet) {
	if k.op != acknowledge {
		return
	}
	qp, packets := int(k.qpn-peerQPN), int(k.psn)
	if k.syndrome == ack {
		packets++
	}
	for ; o.checked[qp] < packets/o.card.packetsPerMessage(); o.checked[qp]++ {
		if overwritten := (o.checked[qp]+o.slots())*o.card.packetsPerMessage() < packets; overwritten {
			continue
		}
		if offset, data := o.message(qp, o.checked[qp]); !bytes.Equal(o.peer.memory[offset:][:cardMessage], data) {
			o.peer.t.Fatalf("message %d of queue pair %d is acknowledged, but not in memory", o.checked[qp], qp)
		}
	}
}

func (o *overrun) arrive(k cardPacket) {
	o.arrived++
	if len(o.host.ring)+o.host.lent >= o.ring {
		o.lost++
		return
	}
	o.host.ring = append(o.host.ring, k)
}

// outcomeOfOverrun describes a stretch of the simulation.
type outcomeOfOverrun struct {
	share      float64 // of the drain rate, in messages that were acknowledged and compared
	loss       float64 // of the frames that reached the ring
	leastShare float64 // the slowest queue pair's part of an equal share
}

// runFor goes on for a time, or until the card has finished or failed.
func (o *overrun) runFor(d time.Duration) outcomeOfOverrun {
	start, before := o.now, slices.Clone(o.checked)
	o.arrived, o.lost = 0, 0
	for ; o.now < start+d && !o.card.done() && !o.card.failed; o.now += time.Microsecond {
		o.toCard.take(o.now, func(k packet) { o.card.receive(o.card.qps[k.qpn-peerQPN], k, o.now) })
		o.card.tick(o.now, func(k cardPacket) { o.toHost.put(o.now+oneWay, k) })
		o.toHost.take(o.now, o.arrive)
		o.host.busyUntil = max(o.host.busyUntil, o.now)
		for o.host.busyUntil < o.now+time.Microsecond && len(o.host.ring)+o.host.lent > 0 {
			o.peer.device.Step(clock.Instant(o.host.busyUntil))
		}
	}
	total, least := 0, o.messages
	for i, checked := range o.checked {
		total, least = total+checked-before[i], min(least, checked-before[i])
	}
	return outcomeOfOverrun{
		share:      float64(total) * cardMessage * 8 / (o.now - start).Seconds() / o.drainRate,
		loss:       float64(o.lost) / float64(max(o.arrived, 1)),
		leastShare: float64(least*o.qps) / float64(max(total, 1)),
	}
}
