package mr

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/roced/roced/internal/testenv"
)

// farMemory records its calls, and has nothing mapped from hole on.
type farMemory struct {
	bytes  []byte
	hole   int64
	reads  int
	writes [][2]int
}

func (m *farMemory) ReadAt(dst []byte, at int64) (int, error) {
	m.reads++
	return bytes.NewReader(m.bytes[:m.hole]).ReadAt(dst, at)
}

func (m *farMemory) WriteAt(src []byte, at int64) (int, error) {
	if m.writes = append(m.writes, [2]int{int(at), len(src)}); at+int64(len(src)) > m.hole {
		return 0, io.ErrShortWrite
	}
	return copy(m.bytes[at:], src), nil
}

const farSize = 3 * stageSize

type far struct {
	*Table
	memory  farMemory
	process Process
	user    User
	region  *Region
}

func newFar() *far {
	f := &far{Table: NewTable(rand.New(rand.NewPCG(1, 2))), memory: farMemory{bytes: make([]byte, farSize), hole: farSize}, user: User{Domain: &Domain{}}}
	f.process.Memory = &f.memory
	f.register()
	return f
}

func (f *far) register() {
	f.region, _ = f.Register(f.user.Domain, f.Distant(&f.process, 0, farSize), 0, LocalWrite)
}

func (f *far) span(at, length int) []Span {
	spans := make([]Span, 1)
	if err := f.Resolve(f.user, f.region.Key(), uint64(at), uint64(length), LocalWrite, &spans[0]); err != nil {
		panic(err)
	}
	return spans
}

func (f *far) send(message Message, offset, total int) ([]byte, error) {
	const length = 1024
	spans, packet := f.span(offset, length), make([]byte, length)
	f.ReadAhead(spans, message, offset == 0, uint32(total-offset))
	return packet, spans[0].Read(packet)
}

func TestAMessageIsTwoWritesWithItsLastByteLast(t *testing.T) {
	f := newFar()
	for at := 0; at < stageSize; at += 4096 {
		_ = f.span(at, 4096)[0].Write(make([]byte, 4096), at+4096 == stageSize)
	}
	if want := [][2]int{{0, stageSize - 1}, {stageSize - 1, 1}}; !slices.Equal(f.memory.writes, want) {
		t.Errorf("the writes are %v, want %v", f.memory.writes, want)
	}
}

func TestGatheredWritesEqualPlainOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, want, at := newFar(), make([]byte, farSize), 0
		for seed := range 60 {
			length := rapid.SampledFrom([]int{1, 8, 1000, 4096}).Draw(t, "length")
			if at+length > farSize || rapid.IntRange(0, 20).Draw(t, "jump") == 0 {
				at = rapid.IntRange(0, farSize-length).Draw(t, "at")
			}
			payload, step := testenv.Noise(seed, length), rapid.IntRange(0, 30).Draw(t, "step")
			if err := f.span(at, length)[0].Write(payload, step == 0); err != nil {
				t.Fatal(err)
			}
			at += copy(want[at:], payload)
			switch step {
			case 1:
				f.Settle()
			case 2:
				_ = f.span(0, 1)[0].Read(make([]byte, 1))
			}
			if step <= 2 && !bytes.Equal(f.memory.bytes, want) {
				t.Fatalf("bytes are missing after step %d", step)
			}
		}
	})
}

func TestALostWriteFailsItsMessage(t *testing.T) {
	f := newFar()
	f.memory.hole = 100
	_ = f.span(4096, 8)[0].Write(make([]byte, 8), false)
	f.Settle()
	broken := f.region
	f.register()
	if f.span(0, 8)[0].Write(make([]byte, 8), true) == nil {
		t.Error("a message ends well in another region, with a hole in it")
	}
	if err := f.Release(broken); err != nil || f.span(0, 8)[0].Write(make([]byte, 8), true) != nil {
		t.Error("writes still fail without the broken region")
	}
}

func TestReadingAheadServesOneMessage(t *testing.T) {
	f, first := newFar(), Message{QPN: 1}
	copy(f.memory.bytes, testenv.Noise(1, farSize))
	for offset := 0; offset < farSize; offset += 1024 {
		packet, _ := f.send(first, offset, farSize)
		testenv.SameBytes(t, "a packet", packet, f.memory.bytes[offset:][:1024])
	}
	if f.memory.reads != farSize/stageSize {
		t.Errorf("%d reads", f.memory.reads)
	}
	for _, next := range []struct {
		message Message
		offset  int
	}{{first, 0}, {Message{QPN: 2}, 1024}, {Message{QPN: 1, Answer: true}, 1024}, {Message{QPN: 1, First: 4}, 1024}} {
		_, _ = f.send(first, 0, 4096)
		f.memory.bytes[next.offset]++
		if packet, _ := f.send(next.message, next.offset, 4096); packet[0] != f.memory.bytes[next.offset] {
			t.Errorf("%+v is sent from stale bytes", next)
		}
	}

	f.memory.hole = 2000
	if _, err := f.send(first, 0, 4096); err != nil {
		t.Errorf("the packet before a hole: %v", err)
	}
	if _, err := f.send(first, 1024, 4096); err == nil {
		t.Error("a packet is sent from a hole")
	}
}
