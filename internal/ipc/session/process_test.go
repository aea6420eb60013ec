package session

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/testenv"
)

const spaceSize = 3 * stageSize

// fakeSpace records its calls, and has nothing mapped from hole on.
type fakeSpace struct {
	io.Closer
	bytes  []byte
	hole   int64
	reads  int
	writes [][2]int

	keys *mr.Table
	span mr.Span
}

func newFakeSpace() *fakeSpace {
	s := &fakeSpace{bytes: make([]byte, spaceSize), hole: spaceSize, keys: mr.NewTable(rand.New(rand.NewPCG(1, 2)))}
	s.span = mr.Span{Backing: (&process{memory: s}).rangeAt(0, spaceSize), Length: spaceSize}
	return s
}

func (s *fakeSpace) ReadAt(dst []byte, at int64) (int, error) {
	s.reads++
	return bytes.NewReader(s.bytes[:s.hole]).ReadAt(dst, at)
}

func (s *fakeSpace) WriteAt(src []byte, at int64) (int, error) {
	s.writes = append(s.writes, [2]int{int(at), len(src)})
	if at+int64(len(src)) > s.hole {
		return 0, io.ErrShortWrite
	}
	return copy(s.bytes[at:], src), nil
}

func (s *fakeSpace) send(name mr.MessageName, offset, total int) ([]byte, error) {
	s.span.Message = mr.Message{Name: name, Length: uint32(total)}
	return s.span.Read(make([]byte, 1024), offset)
}

func TestAMessagesLastWordIsWrittenLastAndWhole(t *testing.T) {
	for _, c := range []struct {
		at, length int
		want       [][2]int
	}{
		{0, stageSize, [][2]int{{0, stageSize - 8}, {stageSize - 8, 8}}},
		{16, 8, [][2]int{{16, 8}}},
		{4, 8, [][2]int{{4, 4}, {8, 4}}},
		{9, 2, [][2]int{{9, 2}}},
	} {
		s := newFakeSpace()
		for at, end := c.at, c.at+c.length; at < end; at += 4096 {
			_ = s.keys.Write(&s.span, at, make([]byte, min(4096, end-at)), 1, at+4096 >= end)
		}
		if !slices.Equal(s.writes, c.want) {
			t.Errorf("the writes are %v, want %v", s.writes, c.want)
		}
	}
}

func TestGatheredWritesEqualPlainOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, want, at := newFakeSpace(), make([]byte, spaceSize), 0
		for seed := range 60 {
			length := rapid.SampledFrom([]int{1, 8, 1000, 4096}).Draw(t, "length")
			if at+length > spaceSize || rapid.IntRange(0, 20).Draw(t, "jump") == 0 {
				at = rapid.IntRange(0, spaceSize-length).Draw(t, "at")
			}
			payload, step := testenv.Noise(seed, length), rapid.IntRange(0, 30).Draw(t, "step")
			if err := s.keys.Write(&s.span, at, payload, uint32(step/28), step == 0); err != nil {
				t.Fatal(err)
			}
			at += copy(want[at:], payload)
			if step == 1 {
				s.keys.Flush()
			}
			if step <= 1 && !bytes.Equal(s.bytes, want) {
				t.Fatalf("bytes are missing after step %d", step)
			}
		}
	})
}

func TestALostWriteFailsItsQueuePairAlone(t *testing.T) {
	const unlucky, other = 1, 2
	s, word := newFakeSpace(), make([]byte, 8)
	s.hole = 100
	_ = s.keys.Write(&s.span, 4096, word, unlucky, false)
	if err := s.keys.Write(&s.span, 0, word, other, true); err != nil {
		t.Errorf("another queue pair's write: %v", err)
	}
	if mapped := mr.SpanOf(make([]byte, 8)); s.keys.Write(&mapped, 0, word, unlucky, true) == nil {
		t.Error("a message ends well in another region, with a hole in it")
	}
	s.keys.Abandon(unlucky)
	if err := s.keys.Write(&s.span, 0, word, unlucky, true); err != nil {
		t.Errorf("after a reset: %v", err)
	}
}

func TestReadingAheadServesOneMessage(t *testing.T) {
	s, first := newFakeSpace(), mr.MessageName{QPN: 1}
	copy(s.bytes, testenv.Noise(1, spaceSize))
	for offset := 0; offset < spaceSize; offset += 1024 {
		packet, _ := s.send(first, offset, spaceSize)
		testenv.SameBytes(t, "a packet", packet, s.bytes[offset:][:1024])
	}
	if s.reads != spaceSize/stageSize {
		t.Errorf("%d reads", s.reads)
	}
	for _, next := range []struct {
		name   mr.MessageName
		offset int
	}{{first, 0}, {mr.MessageName{QPN: 2}, 1024}, {mr.MessageName{QPN: 1, Answer: true}, 1024}, {mr.MessageName{QPN: 1, First: 4}, 1024}} {
		_, _ = s.send(first, 0, 4096)
		s.bytes[next.offset]++
		if packet, _ := s.send(next.name, next.offset, 4096); packet[0] != s.bytes[next.offset] {
			t.Errorf("%+v is sent from stale bytes", next)
		}
	}

	s.hole = 2000
	if _, err := s.send(first, 0, 4096); err != nil {
		t.Errorf("the packet before a hole: %v", err)
	}
	if _, err := s.send(first, 1024, 4096); err == nil {
		t.Error("a packet is sent from a hole")
	}
}
