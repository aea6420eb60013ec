package nic

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/testenv"
)

// reuseOnCompletion stands for a program that overwrites its buffer the moment it has it back.
func (h *host) reuseOnCompletion() (sent []byte) {
	h.cq.Pushed = func() { clear(h.memory) }
	return slices.Clone(h.memory)
}

func TestALentPayloadArrivesInItsOwnStepAndNeverEntersTheRing(t *testing.T) {
	b := newBench(t)
	b.a.mtu = 4096
	destination := b.loop(queue.OpWrite)
	b.a.Transmit(b.now)
	expect(t, "the data has arrived", bytes.Equal(b.a.memory, destination), true)
	expect(t, "it is in the ring", bytes.Contains(b.a.frames[1].Data, b.a.memory[4096:][:64]), false)
	expect(t, "its packet was", len(b.a.frames[1].Data) > 4096, true)
	expect(t, "loans are left", b.a.Engine.Keys.Loans.Any(), false)
	expect(t, "completions", b.finish(t), 1)
}

func TestLentAndCopiedPayloadsMixInAMessage(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		b := newBench(t)
		b.a.mtu = 256 << rapid.IntRange(0, 4).Draw(rt, "MTU")
		near, far := b.looped()
		var sent []byte
		var segments []queue.Segment
		for i := range rapid.IntRange(1, 3).Draw(rt, "segments") {
			part := testenv.Noise(i, rapid.IntRange(1, 80).Draw(rt, "packets")*int(b.a.mtu)-rapid.IntRange(0, 3).Draw(rt, "less"))
			span := mr.SpanOf(part)
			if rapid.Bool().Draw(rt, "unmapped") {
				span = mr.Span{Backing: mr.Source{ReaderAt: bytes.NewReader(part)}, Length: span.Length}
			}
			sent, segments = append(sent, part...), append(segments, queue.Segment{Length: uint32(len(part)), Key: b.a.register(span)})
		}
		destination := make([]byte, len(sent))
		whole := queue.Segment{Length: uint32(len(sent)), Key: b.a.register(mr.SpanOf(destination))}
		switch op := rapid.SampledFrom([]queue.Op{queue.OpWrite, queue.OpSend, queue.OpRead}).Draw(rt, "operation"); op {
		case queue.OpRead:
			must(0, near.program.PostSend(&queue.Send{Op: op, RKey: b.a.register(mr.SpanOf(sent))}, whole))
		default:
			must(0, far.Receives.Queue.Post(0, []queue.Segment{whole}))
			must(0, near.program.PostSend(&queue.Send{Op: op, RKey: whole.Key}, segments...))
		}
		if b.finish(t) == 0 || !bytes.Equal(sent, destination) || b.a.Counters().RetransmittedPackets > 0 {
			rt.Fatal("the message did not arrive intact at the first try")
		}
	})
}

func TestABufferThatIsGivenBackEarlyIsNotLent(t *testing.T) {
	t.Run("by UC", func(t *testing.T) {
		b := newBench(t)
		b.a.transport = bth.UC
		sent, destination := b.a.reuseOnCompletion(), b.loop(queue.OpWrite)
		expect(t, "completions", b.finish(t), 1)
		expect(t, "the data has arrived", bytes.Equal(sent, destination), true)
	})
	t.Run("by a flush", func(t *testing.T) {
		b := newBench(t)
		near, _ := b.looped()
		sent, destination := b.a.reuseOnCompletion(), make([]byte, oneTurn)
		near.post(queue.OpWrite, b.a.key, b.a.register(mr.SpanOf(destination)))
		b.whileLent(t, func() { near.Fail(mr.ErrKey) })
		expect(t, "the data has arrived", bytes.Equal(sent, destination), true)
	})
	for name, kind := range map[string]mr.Kind{"by a bind": mr.Window1, "by an invalidation": mr.Window2} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			near, far := b.looped()
			keys, user := b.a.Engine.Keys, mr.User{Domain: &b.a.domain, QPN: uint32(far.Number)}
			parent := must(keys.Register(&b.a.domain, mr.SpanOf(b.a.memory), 0, mr.WindowBind)).Key()
			window := must(keys.Allocate(&b.a.domain, kind)).Key()
			must(0, keys.Bind(user, mr.Binding{Key: window, NewKey: window, Parent: parent, Length: oneTurn, Access: mr.RemoteRead}))
			sent, destination := slices.Clone(b.a.memory), make([]byte, oneTurn)
			near.post(queue.OpRead, b.a.register(mr.SpanOf(destination)), window)
			b.a.Transmit(b.now)
			b.a.Receive(b.now)
			b.whileLent(t, func() {
				if kind == mr.Window1 {
					must(0, keys.Bind(user, mr.Binding{Key: window, NewKey: window}))
				} else {
					must(0, keys.Invalidate(user, window, false))
				}
				clear(b.a.memory)
			})
			expect(t, "the data has arrived", bytes.Equal(sent, destination), true)
		})
	}
}

func TestALaterREADNeverReturnsOlderData(t *testing.T) {
	for _, mapped := range []bool{true, false} {
		for _, length := range []uint32{8, 6 * testMTU} {
			b := newBench(t)
			reader, _ := b.looped()
			clear(b.a.memory)
			first, second, source := make([]byte, oneTurn/2), make([]byte, length), b.a.key
			if !mapped {
				source = b.a.register(mr.Span{Backing: mr.Source{ReaderAt: bytes.NewReader(b.a.memory)}, Length: oneTurn})
			}
			must(0, reader.program.PostSend(&queue.Send{Op: queue.OpRead, RKey: b.a.key}, queue.Segment{Length: oneTurn / 2, Key: b.a.register(mr.SpanOf(first))}))
			must(0, reader.program.PostSend(&queue.Send{Op: queue.OpRead, RKey: source}, queue.Segment{Length: length, Key: b.a.register(mr.SpanOf(second))}))
			b.a.Transmit(b.now)
			b.a.Receive(b.now)
			b.whileLent(t, func() { copy(b.a.memory, bytes.Repeat([]byte{1}, oneTurn)) })
			expect(t, "completions", b.finish(t), 2)
			expect(t, "the first has newer data", slices.Max(first) > slices.Min(second), false)
		}
	}
}

// whileLent is a Transmit of a's in which something happens while payloads are lent.
func (b *bench) whileLent(t *testing.T, happen func()) {
	t.Helper()
	b.a.now = b.now
	b.a.answerBells()
	b.a.offerLoans()
	b.a.serve()
	expect(t, "payloads are lent", b.a.Engine.Keys.Loans.Any(), true)
	happen()
	b.a.loopback.flush(b.now)
	b.a.settleLoans()
}
