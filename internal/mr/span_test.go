package mr

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"unsafe"
)

func newTestTable() *Table { return NewTable(rand.New(rand.NewPCG(1, 0))) }

func TestTheLastWordIsTheLastAlignedOne(t *testing.T) {
	for address := range uint64(16) {
		for length := range 25 {
			want, last := 0, address+uint64(length)-1
			for i := range uint64(length) {
				if (address+i)/8 == last/8 {
					want++
				}
			}
			memory, src := make([]byte, 48), bytes.Repeat([]byte{1}, length)
			span := SpanOf(memory)
			err := newTestTable().Write(&span, int(address), src, 1, true)
			if got := LastWord(address, length); got != want {
				t.Errorf("LastWord(%d, %d) = %d, want %d", address, length, got, want)
			}
			if err != nil || !bytes.HasPrefix(memory[address:], src) || bytes.Count(memory, []byte{1}) != length {
				t.Errorf("%d bytes at %d land as %v (%v)", length, address, memory, err)
			}
		}
	}
}

// The poller races with the writes, as a program does. It can miss a fault, but never report one falsely.
//
//go:norace
func peek(word *uint64) uint64 { return *word }

func TestAPollerSeesTheLastWordWholeAndLast(t *testing.T) {
	const count, eachByte = 512, 0x0101010101010101
	table, words := newTestTable(), make([]uint64, count)
	span := SpanOf(unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 8*count))
	for range 50 {
		clear(words)
		var done atomic.Bool
		go func() {
			defer done.Store(true)
			for value := range uint64(256) {
				_ = table.Write(&span, 0, bytes.Repeat(binary.NativeEndian.AppendUint64(nil, value*eachByte), count), 1, true)
			}
		}()
		for !done.Load() {
			last := peek(&words[count-1])
			done.Load() // keeps the two reads in order
			if before := peek(&words[count-2]); last%eachByte != 0 || byte(before) < byte(last) {
				t.Fatalf("the last word is %#x, and the one before %#x", last, before)
			}
		}
	}
}

// gatherer counts the bytes that land, and fails a Flush when told to.
type gatherer struct {
	Sink
	gathered, landed int
	failure          error
}

func (g *gatherer) Write(src []byte, _ uint64, endsMessage bool) error {
	g.gathered += len(src)
	if endsMessage {
		return g.Flush()
	}
	return nil
}

func (g *gatherer) Flush() error {
	if g.failure == nil {
		g.landed += g.gathered
	}
	g.gathered = 0
	return g.failure
}

func TestALostWriteFailsOnlyItsQueuePair(t *testing.T) {
	// Bytes that were taken cannot be asked for again, so even ErrNotReady from Flush is a loss.
	for _, failure := range []error{io.ErrClosedPipe, ErrNotReady} {
		table, sound, packet := newTestTable(), &gatherer{}, make([]byte, 4)
		bad, good := Span{Backing: &gatherer{failure: failure}, Length: 8}, Span{Backing: sound, Length: 8}
		if err := errors.Join(table.Write(&bad, 0, packet, 1, false), table.Write(&good, 0, packet, 2, true)); err != nil || sound.landed != 4 {
			t.Fatalf("the neighbour's write: %v, and %d bytes landed", err, sound.landed)
		}
		if err := table.Write(&good, 4, packet, 1, true); err == nil || errors.Is(err, ErrNotReady) || sound.landed != 4 {
			t.Errorf("after %q, a message with a hole ends with %v", failure, err)
		}
		table.Abandon(1)
		if err := table.Write(&good, 0, packet, 1, true); err != nil {
			t.Errorf("the loss outlives its message: %v", err)
		}
	}
}

func TestGatheredBytesLandBeforeOthersAndBeforeRelease(t *testing.T) {
	table, g := newTestTable(), &gatherer{}
	span, mapped := Span{Backing: g, Length: 8}, SpanOf(make([]byte, 8))
	region, err := table.Register(&Domain{}, span, 0, LocalWrite)
	if err != nil {
		t.Fatal(err)
	}
	for i, next := range []func() error{
		func() error { return table.Write(&mapped, 0, []byte{1}, 1, true) },
		func() error { return table.Write(&span, 0, nil, 2, false) },
		func() error { return table.Release(region) },
	} {
		if err := errors.Join(table.Write(&span, 0, []byte{1}, 1, false), next()); err != nil || g.landed != i+1 {
			t.Errorf("case %d: %d bytes have landed (%v)", i, g.landed, err)
		}
	}
}

// byteSlice is a user's type that == would panic on. It reads one byte at most, and gives no reason.
type byteSlice []byte

func (s byteSlice) WriteAt(src []byte, at int64) (int, error) { return copy(s[at:], src), nil }
func (s byteSlice) ReadAt(dst []byte, at int64) (int, error)  { return copy(dst[:1], s[at:]), nil }

func TestASinkNeedNotBeComparable(t *testing.T) {
	table, user, memory := newTestTable(), User{Domain: &Domain{}}, make(byteSlice, 2)
	region, err := table.Register(user.Domain, Span{Backing: Sink{memory}, Length: 2}, 0, LocalWrite)
	if err != nil {
		t.Fatal(err)
	}
	var span Span
	err = errors.Join(table.Resolve(user, region.Key(), 0, 2, LocalWrite, &span),
		table.Write(&span, 0, []byte("a"), 1, false), table.Write(&span, 1, []byte("b"), 1, true))
	if err != nil || string(memory) != "ab" {
		t.Errorf("the sink has %q (%v)", memory, err)
	}
}

func TestAShortReadIsAnError(t *testing.T) {
	if data, err := (Source{byteSlice("ab")}).Read(make([]byte, 2), 0, Message{}); err == nil {
		t.Errorf("read %q of two bytes without an error", data)
	}
}
