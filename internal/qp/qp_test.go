package qp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

const (
	testMTU    = 256
	memorySize = 64 * testMTU
	calls      = WantsAck | WantsAnswer | WantsRequest | WantsFetch
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// fakeWire keeps packets, with an ICRC of zero.
type fakeWire struct {
	packets      [][]byte
	full, noRuns bool
	runs         int
}

func (w *fakeWire) Send(_ uint32, headers []byte, payload []mr.Span, length int) error {
	if w.full {
		return ErrWireFull
	}
	packet := slices.Clone(headers)
	for _, span := range payload {
		data, err := span.Read(make([]byte, span.Length), 0)
		if err != nil {
			return err
		}
		packet = append(packet, data...)
	}
	w.packets = append(w.packets, append(packet, make([]byte, bth.PadFor(length)+bth.ICRCSize)...))
	return nil
}

func (w *fakeWire) SendRun(first bth.Header, payload *mr.Span, mtu int) (sent int) {
	for ; !w.full && !w.noRuns && sent < int(payload.Length)/mtu; sent++ {
		data, err := payload.Read(make([]byte, mtu), sent*mtu)
		if err != nil {
			break
		}
		header := binary.BigEndian.AppendUint32(slices.Clone(first[:8]), uint32(first.PSN().Add(uint32(sent))))
		w.packets = append(w.packets, slices.Concat(header, data, make([]byte, bth.ICRCSize)))
		w.runs++
	}
	return sent
}

func (w *fakeWire) take() [][]byte {
	packets := w.packets
	w.packets = nil
	return packets
}

// end is a queue pair in an engine of its own. All ends have the same key for their memory.
type end struct {
	*QP
	wire   fakeWire
	memory []byte
	key    mr.Key
	share  congestion.Share
}

func newEnd(transport bth.Transport) *end {
	engine := &Engine{Keys: mr.NewTable(rand.New(rand.NewPCG(1, 0))), Report: func(rdma.Event) {}}
	e, domain := &end{memory: make([]byte, memorySize)}, &mr.Domain{}
	cq := engine.NewCQ(1, queue.CompletionQueueAt(queue.CompletionShape(32).OnHeap()), func(bool) {})
	e.QP = engine.New(Config{
		QPConfig: rdma.QPConfig{Number: 2, Transport: transport, SignalAll: true}, Domain: domain, Wire: &e.wire, SendCQ: cq, ReceiveCQ: cq,
		Sends:    queue.SendQueueAt(queue.SendShape(8, 1, 0).OnHeap()),
		Receives: &Receives{Queue: queue.ReceiveQueueAt(queue.ReceiveShape(8, 2).OnHeap()), Domain: domain},
	})
	e.key = e.register(mr.SpanOf(e.memory))
	e.riseTo(queue.ReadyToSend)
	return e
}

func connected(transport bth.Transport) (a, b *end) {
	a, b = newEnd(transport), newEnd(transport)
	_, _ = rand.NewChaCha8([32]byte{}).Read(a.memory)
	return a, b
}

func (e *end) register(span mr.Span) mr.Key {
	return must(e.engine.Keys.Register(e.Domain, span, 0, mr.LocalWrite|mr.Remote)).Key()
}

func (e *end) riseTo(state queue.State) {
	a := rdma.Defaults()
	a.MTU, a.RemoteQPN, a.SendPSN, a.ReceivePSN = testMTU, 2, bth.MaxPSN-5, bth.MaxPSN-5
	for a.State = queue.Init; a.State <= state; a.State++ {
		must(0, e.Modify(&a, rdma.Required(e.Transport, e.state, a.State), testMTU))
	}
}

func (e *end) post(op queue.Op, length int) {
	must(0, e.Sends.Post(&queue.Send{Op: op, RKey: e.key}, []queue.Segment{{Length: uint32(length), Key: e.key}}))
}

// turn gives the kind of turn that the queue pair wants.
func (e *end) turn(packets int) (steps int, wants Wants) {
	turn := Turn{Steps: packets, Share: &e.share}
	if e.requesterWants() == WantsFetch {
		turn.Responses = packets
	}
	return e.Request(0, turn)
}

// request posts one, and returns its packets.
func (e *end) request(op queue.Op, length int) [][]byte {
	e.post(op, length)
	e.turn(64)
	return e.wire.take()
}

// hear delivers packets, with runs or without, and returns the last Wants and the first drop.
func (e *end) hear(inRuns bool, packets ...[]byte) (wants Wants, first drop.Reason) {
	for len(packets) > 0 {
		a := &Arrival{Count: 1}
		must(0, a.Parse(packets[0]))
		// Middle packets of one kind that ask for nothing begin with the same nine bytes.
		isMiddle := !a.Traits.Any(bth.Starts|bth.Ends) && !a.AckReq()
		for ; inRuns && isMiddle && a.Count < len(packets) && bytes.HasPrefix(packets[a.Count], packets[0][:9]); a.Count++ {
			a.Following = append(a.Following, packets[a.Count]...)
		}
		var dropped drop.Reason
		wants, dropped = e.Receive(a, 0)
		if first == drop.None {
			first = dropped
		}
		packets = packets[a.Count:]
	}
	return wants, first
}

func (e *end) completions() []queue.Completion {
	into := make([]queue.Completion, 32)
	return into[:e.SendCQ.Queue.Poll(into)]
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestWantsNameEachCallOfAWriteAndARead(t *testing.T) {
	a, b := connected(bth.RC)
	expect(t, "idle", a.Wants()&calls, 0)
	a.post(queue.OpRead, 2*testMTU)
	a.post(queue.OpWrite, 2*testMTU)
	expect(t, "posted", a.Wants()&calls, WantsFetch)
	_, wants := a.turn(64)
	expect(t, "a turn for READs sends no WRITE", wants, WantsRequest|FlightChanged)
	_, wants = a.turn(1)
	expect(t, "out of budget", wants, WantsRequest|FlightChanged)
	a.wire.full = true
	_, wants = a.turn(2)
	expect(t, "wire full", wants&calls, WantsRequest)
	a.wire.full = false
	_, wants = a.turn(2)
	expect(t, "all sent", wants&calls, 0)
	a.Watch()

	wants, _ = b.hear(false, a.wire.take()...)
	expect(t, "the ACK waits behind the answer", wants, WantsAnswer)
	_, wants = b.Answer(0, 1)
	expect(t, "half answered", wants&calls, WantsAnswer)
	_, wants = b.Answer(0, 1)
	expect(t, "answered", wants&calls, WantsAck)
	expect(t, "acknowledged", b.Acknowledge(), 0)

	wants, _ = a.hear(false, b.wire.take()...)
	expect(t, "delivered", wants, WantsReview|WatchedDelivered)
	expect(t, "news is told once", a.Wants(), FlightChanged)
	expect(t, "completions", len(a.completions()), 2)
	expect(t, "deadline", a.Deadline(), clock.Never)
}

func TestWantsTellOfLoss(t *testing.T) {
	a, b := connected(bth.RC)
	early, strict := a.request(queue.OpWrite, 2*testMTU)[1], newEnd(bth.RC)
	strict.GoBackN = true
	wants, _ := strict.hear(false, early)
	expect(t, "a gap in strict go-back-N", wants, WantsAck|AckIsSequenceNak)
	wants, _ = b.hear(false, early)
	expect(t, "a gap that may yet fill", wants, FlightChanged)
	expect(t, "a gap that did not", b.Tick(b.Deadline()), WantsAck|AckIsSequenceNak|FlightChanged)
	a.Watch()
	expect(t, "silence", a.Tick(a.Deadline()), TimedOut|WantsRequest|FlightChanged)
	_, wants = a.turn(64)
	expect(t, "a repeat has no verdict before its ACK", wants, FlightChanged)
	for range 7 {
		wants = a.Tick(a.Deadline())
		a.turn(64)
	}
	expect(t, "out of retries", wants, TimedOut|Failed|FlightChanged)

	a, b = connected(bth.RC)
	a.request(queue.OpWrite, 2*testMTU)
	a.Watch()
	a.Tick(a.Deadline())
	a.turn(64)
	b.hear(false, a.wire.take()...)
	b.Acknowledge()
	wants, _ = a.hear(false, b.wire.take()...)
	expect(t, "the ACK of a repeat", wants, WatchedRepeated|WantsReview)

	a, b = connected(bth.RC)
	wants, _ = b.hear(false, slices.Repeat(a.request(queue.OpRead, 1), 1+lostAnswerRepeats)...)
	expect(t, "the same READ again and again", wants, WantsAnswer|AnswersLost|AnswerOverdue)
}

func TestADropReturnsItsReason(t *testing.T) {
	packets := func(transport bth.Transport, op queue.Op, length int) [][]byte {
		return newEnd(transport).request(op, length)
	}
	write, send := packets(bth.RC, queue.OpWrite, 3*testMTU), packets(bth.RC, queue.OpSend, 9)
	answerer := newEnd(bth.RC)
	answerer.hear(false, write...)
	answerer.Acknowledge()
	for want, c := range map[drop.Reason]struct {
		transport bth.Transport
		packets   [][]byte
		prepare   func(*end)
	}{
		drop.None:             {packets: write},
		drop.OutOfSequence:    {bth.RC, write[1:], func(e *end) { e.GoBackN = true }},
		drop.Duplicate:        {packets: slices.Repeat(write[:1], 2)},
		drop.Forgotten:        {packets: append(write[:1:1], packets(bth.RC, queue.OpRead, 1)...)},
		drop.OutOfBuffer:      {packets: send},
		drop.StaleResponse:    {packets: answerer.wire.take()},
		drop.WrongTransport:   {transport: bth.UC, packets: write},
		drop.AbandonedMessage: {transport: bth.UC, packets: packets(bth.UC, queue.OpWrite, 2*testMTU)[1:]},
		drop.WrongQKey:        {bth.UD, packets(bth.UD, queue.OpSend, 1), func(e *end) { e.attributes.QKey++ }},
		drop.WrongState:       {bth.RC, write, func(e *end) { e.Fail(errors.ErrUnsupported) }},
		drop.InvalidRequest:   {bth.RC, write, func(e *end) { e.attributes.Access = 0 }},
		drop.RemoteAccess:     {bth.RC, write, func(e *end) { e.Domain = &mr.Domain{} }},
		drop.ReceiveTooSmall:  {bth.RC, send, func(e *end) { _ = e.Receives.Queue.Post(0, []queue.Segment{{Length: 8, Key: e.key}}) }},
		drop.Operational:      {bth.RC, send, func(e *end) { _ = e.Receives.Queue.Post(0, []queue.Segment{{Length: 9}}) }},
	} {
		e := newEnd(c.transport)
		if c.prepare != nil {
			c.prepare(e)
		}
		_, got := e.hear(false, c.packets...)
		expect(t, "reason", got, want)
	}
}

func TestRunsDoWhatSinglePacketsDo(t *testing.T) {
	type outcome struct {
		packets, memoryA, memoryB string
		statsA, statsB            rdma.Stats
		completedA, completedB    [1]queue.Completion
	}
	runs := 0
	transfer := func(seed uint64, inRuns bool) (o outcome) {
		random := rand.New(rand.NewPCG(seed, 0))
		transport, op := bth.RC, []queue.Op{queue.OpWrite, queue.OpSend, queue.OpRead}[random.IntN(3)]
		if op != queue.OpRead && random.IntN(3) == 0 {
			transport = bth.UC
		}
		a, b := connected(transport)
		a.wire.noRuns, b.wire.noRuns = !inRuns, !inRuns
		slices.Reverse(b.memory[:copy(b.memory, a.memory)])
		// Half of all SENDs outgrow the receive.
		first, second := random.Uint32N(memorySize/2), random.Uint32N(memorySize/2)
		must(0, b.Receives.Queue.Post(7, []queue.Segment{{Addr: memorySize / 2, Length: first, Key: b.key}, {Length: second, Key: b.key}}))
		a.post(op, random.IntN(memorySize))
		for budget := 1 + random.IntN(64); a.Wants()&calls|b.Wants()&calls != 0; {
			a.turn(budget)
			requests := a.wire.take()
			b.hear(inRuns, requests...)
			b.Answer(0, budget)
			b.Acknowledge()
			answers := b.wire.take()
			a.hear(inRuns, answers...)
			o.packets += string(bytes.Join(append(requests, answers...), nil))
		}
		runs += a.wire.runs + b.wire.runs
		o.memoryA, o.memoryB, o.statsA, o.statsB = string(a.memory), string(b.memory), a.Stats, b.Stats
		expect(t, "send completions", copy(o.completedA[:], a.completions()), 1)
		copy(o.completedB[:], b.completions())
		return o
	}
	for seed := range uint64(300) {
		if transfer(seed, true) != transfer(seed, false) {
			t.Errorf("seed %d: runs change the outcome", seed)
		}
	}
	expect(t, "some packets left in runs", runs > 0, true)
}

func TestNothingCompletesUnpostedAfterHalfTheIndexSpace(t *testing.T) {
	const past = 1<<31 + 5
	e := newEnd(bth.RC)
	binary.NativeEndian.PutUint32(e.Sends.Place().Memory, past) // the producer's index
	e.Sends.Release(past)
	e.req.oldest, e.req.cursor, e.req.fetched, e.req.posted = past, past, past, past
	expect(t, "requests in the ring", e.Sends.Len(), 0)

	must(0, e.Modify(&rdma.Attributes{State: queue.Reset}, rdma.SetState, testMTU))
	e.riseTo(queue.ReadyToReceive)
	e.Fail(errors.ErrUnsupported)
	expect(t, "completions", len(e.completions()), 0)
}
