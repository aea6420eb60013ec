package nic

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/recovery"
	"github.com/roced/roced/internal/route"
)

const (
	testMTU = 256
	oneTurn = congestion.MaxTurn * testMTU // bytes
	// crowd is more writers than a new path's window takes.
	crowd = congestion.NearbyWindow/congestion.MaxTurn + 2
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

type host struct {
	*NIC
	address netip.Addr
	bell    Bell
	domain  mr.Domain
	cq      *qp.CQ
	memory  []byte
	key     mr.Key
	// For the queue pairs that it opens.
	strict    bool
	transport bth.Transport
	mtu       bth.MTU
}

// bench is two NICs on a memory link, with a fake clock.
type bench struct {
	a, b *host
	now  clock.Instant
}

type sender struct {
	*Endpoint
	program queue.Pair
}

func newHost(t testing.TB, l link.Link, address string) *host {
	t.Cleanup(func() { _ = l.Close() })
	h := &host{address: netip.MustParseAddr(address), bell: Bell{Doorbell: new(queue.Doorbell)}, memory: make([]byte, oneTurn), mtu: testMTU}
	h.NIC = New(l, Config{Random: rand.New(rand.NewPCG(1, 0)), Report: func(rdma.Event) {}, Silent: func(*Path) {}})
	must(0, h.SetAddresses([]netip.Addr{h.address}))
	h.cq = h.Engine.NewCQ(1, queue.CompletionQueueAt(queue.CompletionShape(64).OnHeap()), func(bool) {})
	h.key = h.register(mr.SpanOf(h.memory))
	return h
}

func newBench(t testing.TB) *bench {
	near, far := link.NewMemoryPair(4 << 20)
	b := &bench{a: newHost(t, near, "192.0.2.1"), b: newHost(t, far, "192.0.2.2"), now: clock.Instant(time.Second)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(b.a.memory)
	return b
}

func (h *host) register(span mr.Span) mr.Key {
	return must(h.Engine.Keys.Register(&h.domain, span, 0, mr.LocalWrite|mr.Remote)).Key()
}

func (h *host) open(number bth.QPN, peer *host) sender { return h.openTo(number, number, peer) }

func (h *host) openTo(number, remote bth.QPN, peer *host) sender {
	e := must(h.Add(qp.Config{
		QPConfig: rdma.QPConfig{Number: number, Transport: h.transport, SignalAll: true, GoBackN: h.strict}, Domain: &h.domain, SendCQ: h.cq, ReceiveCQ: h.cq,
		Sends:    queue.SendQueueAt(queue.SendShape(8, 3, 0).OnHeap()),
		Receives: &qp.Receives{Queue: queue.ReceiveQueueAt(queue.ReceiveShape(1, 1).OnHeap()), Domain: &h.domain},
	}, &h.bell))
	h.SetPath(e, h.NewPath(route.Hop{Source: h.address, Destination: peer.address, Local: h == peer, MTU: 1500}, rdma.Marks{}, number, remote))
	a := rdma.Defaults()
	a.MTU, a.RemoteQPN = h.mtu, remote
	for a.State = queue.Init; a.State <= queue.ReadyToSend; a.State++ {
		must(0, e.Modify(&a, rdma.Required(h.transport, e.State(), a.State), h.mtu))
	}
	return sender{e, queue.Pair{Sends: e.Sends, Doorbell: h.bell.Doorbell, Slot: e.Slot()}}
}

// connect returns both ends of a new connection.
func (b *bench) connect() (near, far sender) {
	number := bth.QPN(2 + len(b.b.endpoints))
	return b.a.open(number, b.b), b.b.open(number, b.a)
}

func (s sender) post(op queue.Op, local, remote mr.Key) {
	must(0, s.program.PostSend(&queue.Send{Op: op, RKey: remote}, queue.Segment{Length: oneTurn, Key: local}))
}

// writers connects queue pairs, and posts a WRITE of one turn on each.
func (b *bench) writers(count int) (senders []sender) {
	for range count {
		s, _ := b.connect()
		s.post(queue.OpWrite, b.a.key, b.b.key)
		senders = append(senders, s)
	}
	return senders
}

// settle polls hosts until they would sleep. No time passes.
func (b *bench) settle(t *testing.T, hosts ...*host) {
	t.Helper()
	for range 1000 {
		busy := false
		for _, h := range hosts {
			busy = h.Poll(b.now) || busy
		}
		if !busy {
			return
		}
	}
	t.Fatal("the engine spins")
}

// finish runs both hosts until no timer is left, and returns a's successful completions.
func (b *bench) finish(t *testing.T) (succeeded int) {
	t.Helper()
	for next := b.now; next != clock.Never; next = min(b.a.Deadline(), b.b.Deadline()) {
		b.now = next
		b.settle(t, b.a, b.b)
	}
	completions := make([]queue.Completion, 64)
	for _, c := range completions[:b.a.cq.Queue.Poll(completions)] {
		expect(t, "status", c.Status, queue.Success)
		succeeded++
	}
	return succeeded
}

func (s sender) waits() bool { return s.requests.lane != nil }

// crowded returns writers that have filled the window, the first of them that has sent nothing, and the window.
func (b *bench) crowded(t *testing.T) (s []sender, waiter int, window *congestion.Window) {
	t.Helper()
	b.a.wire.info.Lossless = false
	s = b.writers(crowd)
	b.settle(t, b.a)
	waiter = slices.IndexFunc(s, func(s sender) bool { return s.InFlight() == 0 })
	if waiter < 1 || waiter > crowd-2 {
		t.Fatalf("the first writer that waits is number %d", waiter)
	}
	return s, waiter, &s[0].path.peer.Pushes
}

func (b *bench) remove(senders []sender) {
	for _, s := range senders {
		must(0, b.a.Remove(s.Endpoint))
	}
}

func TestADoorbellEarnsATurnInOrder(t *testing.T) {
	b := newBench(t)
	s := b.writers(crowd)
	expect(t, "waiting before the doorbell is answered", s[0].waits(), false)
	b.a.Transmit(b.now)
	expect(t, "the first has sent", s[0].InFlight() > 0, true)
	expect(t, "none has sent more than the one before", slices.IsSortedFunc(s, func(x, y sender) int { return y.InFlight() - x.InFlight() }), true)
	expect(t, "the last waits", s[crowd-1].waits(), true)
	expect(t, "its packets", s[crowd-1].InFlight(), 0)
	expect(t, "completions", b.finish(t), crowd)
	expect(t, "the data has arrived", bytes.Equal(b.a.memory, b.b.memory), true)
}

func TestAcknowledgementsAdmitThoseThatAwaitTheWindow(t *testing.T) {
	b := newBench(t)
	s, waiter, window := b.crowded(t)
	expect(t, "in flight", window.InFlight(), window.Size())
	expect(t, "sent", b.a.Counters().TxPackets, uint64(window.Size()))

	b.remove(s[:1])
	b.settle(t, b.a)
	expect(t, "the waiter has sent after a refund", s[waiter].InFlight() > 0, true)
	expect(t, "in flight after it", window.InFlight(), window.Size())

	b.settle(t, b.a, b.b)
	expect(t, "completions with no timer's help", b.a.cq.Queue.Len(), crowd-1)
	expect(t, "in flight at the end", window.InFlight(), 0)
}

func TestSilentQueuePairsDoNotKeepTheWindow(t *testing.T) {
	b := newBench(t)
	s, waiter, window := b.crowded(t)
	for _, dead := range s[:waiter] {
		must(0, b.b.Remove(b.b.endpoints[dead.Number]))
	}
	for b.a.cq.Queue.Len() < crowd-waiter {
		b.now = min(b.a.Deadline(), b.b.Deadline())
		b.settle(t, b.a, b.b)
	}
	expect(t, "time-outs of the dead before the living have finished", b.a.Counters().LocalAckTimeoutErr, 0)
	b.remove(s[:waiter])
	expect(t, "completions", b.finish(t), crowd-waiter)
	expect(t, "in flight at the end", window.InFlight(), 0)
}

func TestAWaiterThatCannotUseItsTurnPassesItOn(t *testing.T) {
	for name, hinder := range map[string]func(*bench, sender){
		"removed": func(b *bench, s sender) { must(0, b.a.Remove(s.Endpoint)) },
		"paced": func(b *bench, s sender) {
			s.Pacer.SetLimit(1e6)
			s.Pacer.Allowance(b.now, testMTU)
			s.Pacer.Sent(b.now, oneTurn)
		},
	} {
		b := newBench(t)
		s, waiter, _ := b.crowded(t)
		hinder(b, s[waiter])
		b.remove(s[:1])
		b.settle(t, b.a)
		expect(t, "the one behind the "+name+" has sent", s[waiter+1].InFlight() > 0, true)
	}
}

func TestAPacedQueuePairWaitsForItsTimer(t *testing.T) {
	b := newBench(t)
	s, start := b.writers(1)[0], b.now
	s.Pacer.SetLimit(10e6)
	b.settle(t, b.a, b.b)
	expect(t, "paced, and out of its lane", s.paced && !s.waits(), true)
	sent := s.Stats.SentPackets
	s.program.Ring()
	b.settle(t, b.a, b.b)
	expect(t, "packets after a doorbell", s.Stats.SentPackets, sent)
	for b.a.cq.Queue.Len() == 0 {
		b.now = b.a.Deadline()
		b.settle(t, b.a, b.b)
	}
	// 64 frames of 314 bytes are 16 ms at that rate.
	expect(t, "time", b.now.Sub(start).Round(2*time.Millisecond), 16*time.Millisecond)
}

// slowDisk has only so many bytes yet.
type slowDisk struct{ loaded int64 }

func (d *slowDisk) ReadAt(dst []byte, offset int64) (int, error) {
	if offset+int64(len(dst)) > d.loaded {
		return 0, mr.ErrNotReady
	}
	return len(dst), nil
}

func TestASlowSourceParksItsQueuePairUntilADoorbell(t *testing.T) {
	for _, op := range []queue.Op{queue.OpWrite, queue.OpRead} {
		b, disk := newBench(t), &slowDisk{loaded: 10 * testMTU}
		source := mr.Span{Backing: mr.Source{ReaderAt: disk}, Length: oneTurn}
		near, parked := b.connect()
		if op == queue.OpWrite {
			parked = near
			near.post(op, b.a.register(source), b.b.key)
		} else {
			near.post(op, b.a.key, b.b.register(source))
		}
		b.writers(1)
		b.settle(t, b.a, b.b)
		expect(t, "in a lane", parked.waits() || parked.answers.lane != nil, false)
		expect(t, "packets", parked.Stats.SentPackets, 10)
		expect(t, "the neighbour's completions", b.a.cq.Queue.Len(), 1)

		disk.loaded = oneTurn
		parked.program.Ring()
		b.settle(t, b.a, b.b)
		expect(t, "completions with no timer's help", b.a.cq.Queue.Len(), 2)
		expect(t, "packets in all", parked.Stats.SentPackets, congestion.MaxTurn)
	}
}

// damaging flips a bit in some of the frames that arrive.
type damaging struct {
	link.Link
	random *rand.Rand
}

func (d damaging) Receive(frames []link.Frame) int {
	count := d.Link.Receive(frames)
	for _, f := range frames[:count] {
		if d.random.IntN(4) == 0 {
			f.Data[len(f.Data)-1-d.random.IntN(len(f.Data)/2)] ^= 1
		}
	}
	return count
}

// verdicts counts the packets that a tap sees, by the reason for their drop.
type verdicts map[string]uint64

func (v verdicts) See(s link.Sighting) { v[s.Dropped]++ }

func TestATapChangesNothingAndSeesEachVerdict(t *testing.T) {
	t.Run("strict", func(t *testing.T) { checkTap(t, true) })
	t.Run("selective", func(t *testing.T) { checkTap(t, false) })
}

func checkTap(t *testing.T, strict bool) {
	run := func(tap link.Tap) (rdma.Counters, clock.Instant) {
		b := newBench(t)
		b.b.SetLink(damaging{b.b.Link(), rand.New(rand.NewPCG(1, 0))})
		b.b.SetTap(tap)
		b.a.strict, b.b.strict = strict, strict
		b.writers(12)
		expect(t, "completions", b.finish(t), 12)
		expect(t, "the data has arrived", bytes.Equal(b.a.memory, b.b.memory), true)
		return b.b.Counters(), b.now
	}
	seen := verdicts{}
	c, ended := run(nil)
	tapped, tappedEnded := run(seen)
	expect(t, "counters", tapped, c)
	expect(t, "end", tappedEnded, ended)
	want := verdicts{"": 12 * congestion.MaxTurn, "icrc_errors": c.ICRCErrors, "out_of_sequence": c.OutOfSequence}
	if !strict { // an early packet is counted, but not dropped
		want[""] = c.RxPackets - c.ICRCErrors - c.DuplicateRequest
		delete(want, "out_of_sequence")
	}
	if c.DuplicateRequest > 0 {
		want["duplicate_request"] = c.DuplicateRequest
	}
	if !maps.Equal(seen, want) || c.RxTrains == 0 {
		t.Errorf("in %d trains the tap saw %v, want %v", c.RxTrains, seen, want)
	}
}

func TestAWritesFirstPacketGoesAloneUnlessThatCostsAFrame(t *testing.T) {
	const packet = bth.Size + testMTU + bth.ICRCSize
	const run = recovery.InitialWindow/2 - 2 // between the First and the first packet that asks for an ACK
	for trainLimit, want := range map[int][2]int{run + 1: {1, run + 1}, run: {2, run}} {
		b := newBench(t)
		b.writers(1)[0].path.peer.trainLimit = trainLimit
		b.a.Transmit(b.now)
		var frames [2]link.Frame
		expect(t, "frames", b.b.Link().Receive(frames[:]), 2)
		expect(t, "their packets", [2]int{len(frames[0].Data) / packet, len(frames[1].Data) / packet}, want)
	}
}
