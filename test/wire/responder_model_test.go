package wire_test

import (
	"bytes"
	"math/rand/v2"
	"time"

	"github.com/roced/roced/internal/queue"
)

// farEnd is a scripted responder to WRITEs and READs, whose PSNs begin at zero.
type farEnd struct {
	p     *peer
	keeps bool
	// loses sees the packets of both directions.
	loses func(packet) bool
	// changing stamps each READ response with the number of the request that drew it.
	changing bool

	memory   []byte
	expected uint32
	nakSent  bool
	early    map[uint32]packet
	writeAt  uint64
	reads    []packet // as first executed
	answered uint32

	seen []packet // all that the device sent, lost or not
}

func newFarEnd(p *peer, keeps bool) *farEnd {
	return &farEnd{p: p, keeps: keeps, memory: noise(9, len(p.memory)), early: map[uint32]packet{}, loses: func(packet) bool { return false }}
}

func atRandom(seed uint64, oneIn int) func(packet) bool {
	random := rand.New(rand.NewPCG(seed, 0))
	return func(packet) bool { return random.IntN(oneIn) == 0 }
}

// firstCopies loses the first copy of one WRITE packet in so many.
func firstCopies(every uint32) func(packet) bool {
	lost := map[uint32]bool{}
	return func(k packet) bool {
		if k.op == acknowledge || k.psn%every != every/2 || lost[k.psn] {
			return false
		}
		lost[k.psn] = true
		return true
	}
}

func packetsOf(read packet) uint32 { return max(1, (read.length+mtu-1)/mtu) }

func (f *farEnd) take(k packet) (replies []packet) {
	switch {
	case k.psn < f.expected && k.op == readRequest:
		f.checkRepeat(k)
		return f.answer(k)
	case k.psn < f.expected:
		return []packet{reply(ack, f.expected-1)}
	case k.psn > f.expected:
		if f.keeps {
			f.early[k.psn] = k
		}
		return f.nak()
	}
	for more := true; more; k, more = f.early[f.expected] {
		delete(f.early, k.psn)
		replies = append(replies, f.execute(k)...)
	}
	f.nakSent = false
	if len(f.early) > 0 {
		return append(replies, f.nak()...)
	}
	return replies
}

func (f *farEnd) nak() []packet {
	if f.nakSent {
		return nil
	}
	f.nakSent = true
	return []packet{reply(nakSequence, f.expected)}
}

func (f *farEnd) execute(k packet) []packet {
	if k.op == readRequest {
		f.expected, f.reads = f.expected+packetsOf(k), append(f.reads, k)
		return f.answer(k)
	}
	if k.op == writeFirst || k.op == writeOnly {
		f.writeAt = k.addr
	}
	f.writeAt += uint64(copy(f.memory[f.writeAt:], k.payload))
	if f.expected++; k.ask {
		return []packet{reply(ack, k.psn)}
	}
	return nil
}

// checkRepeat holds a READ that comes again to the rest of one of those that a responder must remember.
func (f *farEnd) checkRepeat(k packet) {
	for _, first := range f.reads[max(0, len(f.reads)-int(f.p.setup.MaxRdAtomic)):] {
		skipped := k.psn - first.psn
		if skipped < packetsOf(first) && k.addr == first.addr+uint64(skipped)*mtu && k.length == first.length-skipped*mtu {
			return
		}
	}
	f.p.t.Fatalf("the repeat %v for %d bytes is not the rest of a recent READ", k, k.length)
}

func (f *farEnd) answer(k packet) []packet {
	responses := response(k.psn, bytes.Clone(f.memory[k.addr:][:k.length]))
	if f.answered++; f.changing {
		for _, r := range responses {
			be.PutUint32(r.payload, f.answered)
		}
	}
	return responses
}

// serve answers the device until so many requests have succeeded.
func (f *farEnd) serve(requests int) {
	p := f.p
	p.t.Helper()
	completions := make([]queue.Completion, requests)
	for start, sent := p.now, p.settle(); ; sent = p.settle() {
		f.seen = append(f.seen, sent...)
		for _, k := range sent {
			f.receive(k)
		}
		for _, c := range completions[:p.cq.Poll(completions)] {
			equal(p.t, "a status", c.Status, queue.Success)
			requests--
		}
		switch {
		case requests == 0:
			return
		case len(p.link.arriving) > 0:
			p.now = p.now.Add(10 * time.Microsecond)
		case p.device.Deadline().Sub(start) > time.Minute:
			p.t.Fatalf("%d requests are stuck", requests)
		default:
			p.now = p.device.Deadline()
		}
	}
}

func (f *farEnd) receive(k packet) {
	if f.loses(k) {
		return
	}
	for _, r := range f.take(k) {
		if !f.loses(r) {
			f.p.arrive(r)
		}
	}
}

// transfer posts requests of equal length that cover the region, to the same offsets at the far end, and serves them.
func (f *farEnd) transfer(ops ...queue.Op) {
	p := f.p
	p.t.Helper()
	length := len(p.memory) / len(ops)
	for i, op := range ops {
		p.enqueue(queue.Send{Op: op, RemoteAddr: uint64(i * length)}, i*length, length)
	}
	want := bytes.Clone(f.memory)
	for i, op := range ops {
		if op == queue.OpWrite {
			copy(want[i*length:][:length], p.memory[i*length:])
		}
	}
	f.serve(len(ops))
	if !f.changing && (!bytes.Equal(p.memory, want) || !bytes.Equal(f.memory, want)) {
		p.t.Fatal("the data differs")
	}
}

// skips counts the packets that the device sent beyond the one after its last. Going back N makes none.
func (f *farEnd) skips() (count uint64) {
	for i, k := range f.seen[1:] {
		if k.psn > f.seen[i].psn+1 {
			count++
		}
	}
	return count
}
