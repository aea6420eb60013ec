package nic

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

// looped returns both ends of a connection within a.
func (b *bench) looped() (near, far sender) { return b.a.openTo(2, 3, b.a), b.a.openTo(3, 2, b.a) }

// loop posts a WRITE or READ of a's memory between two of a's queue pairs, and returns where it goes.
func (b *bench) loop(op queue.Op) (destination []byte) {
	destination = make([]byte, oneTurn)
	local, remote := b.a.key, b.a.register(mr.SpanOf(destination))
	if op == queue.OpRead {
		local, remote = remote, local
	}
	near, _ := b.looped()
	near.post(op, local, remote)
	return destination
}

// icrcs counts the packets that a tap sees, by whether their ICRC holds.
type icrcs map[bool]int

func (c icrcs) See(s link.Sighting) {
	headers, payload := frame.Headers(s.Header), s.Payload
	if headers == nil {
		headers, payload, _ = frame.Parse(s.Payload)
	}
	c[icrc.Holds(headers.Network(), payload)]++
}

func TestATapSeesLoopedPacketsWithTheirICRCs(t *testing.T) {
	for _, op := range []queue.Op{queue.OpWrite, queue.OpRead} {
		b, seen := newBench(t), icrcs{}
		destination := b.loop(op)
		b.a.SetTap(seen)
		expect(t, "completions", b.finish(t), 1)
		expect(t, "the data has arrived", bytes.Equal(b.a.memory, destination), true)
		expect(t, "right and wrong ICRCs", [2]int{seen[true], seen[false]}, [2]int{congestion.MaxTurn + 1, 0})
	}
}

func TestDamageInAWrappedLoopbackIsCaught(t *testing.T) {
	b := newBench(t)
	b.a.openLoopback()
	b.a.loopback.attach(damaging{b.a.loopback.link, rand.New(rand.NewPCG(3, 0))}, &b.a.counters)
	near, _ := b.a.openTo(4, 5, b.a), b.a.openTo(5, 4, b.a)
	destination := make([]byte, oneTurn)
	key := b.a.register(mr.SpanOf(destination))
	for range 8 {
		near.post(queue.OpWrite, b.a.key, key)
	}
	expect(t, "completions", b.finish(t), 8)
	expect(t, "the data has arrived", bytes.Equal(b.a.memory, destination), true)
	expect(t, "some ICRC errors", b.a.Counters().ICRCErrors > 0, true)
}

// impatient is a LoopWrapper that always has something due.
type impatient struct{ link.Link }

func (impatient) Deadline() clock.Instant { return 1 }

func TestALoopWrapperSetsTheDeadlineAndGetsSoundPackets(t *testing.T) {
	b := newBench(t)
	destination := b.loop(queue.OpWrite)
	b.a.Transmit(0) // fills the ring while ICRCs are still omitted
	expect(t, "packets are in the ring", b.a.Counters().TxPackets > 0, true)
	b.a.WrapLoopback(impatient{b.a.Loopback()})
	expect(t, "the deadline", b.a.Deadline(), 1)
	b.a.Receive(0)
	b.a.WrapLoopback(nil)
	expect(t, "completions", b.finish(t), 1)
	expect(t, "the data has arrived", bytes.Equal(b.a.memory, destination), true)
	expect(t, "ICRC errors", b.a.Counters().ICRCErrors, 0)
}
