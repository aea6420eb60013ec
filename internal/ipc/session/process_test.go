package session

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/roced/roced/internal/blocking"
	"github.com/roced/roced/internal/clock"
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

	// The loop's side: a call takes delay, and is late if that is too long.
	process *process
	now     clock.Instant
	delay   time.Duration
	waited  time.Duration
	resumed chan func()

	keys *mr.Table
	span mr.Span
}

func newFakeSpace() *fakeSpace {
	s := &fakeSpace{bytes: make([]byte, spaceSize), hole: spaceSize, keys: mr.NewTable(rand.New(rand.NewPCG(1, 2)))}
	s.process, s.resumed = newProcess(s, s), make(chan func(), 1)
	s.process.now = func() clock.Instant { return s.now }
	s.span = mr.Span{Backing: s.process.rangeAt(0, spaceSize), Length: spaceSize}
	return s
}

func (s *fakeSpace) ReadAt(dst []byte, at int64) (int, error) {
	s.reads++
	return bytes.NewReader(s.bytes[:s.hole]).ReadAt(dst, at)
}

func (s *fakeSpace) Try(call, late func()) bool {
	call()
	wait := min(s.delay, blocking.Patience)
	s.now, s.waited = s.now.Add(wait), s.waited+wait
	if wait < s.delay {
		late()
	}
	return wait == s.delay
}

func (s *fakeSpace) Resume(ready func()) { s.resumed <- ready }

// settle ends the late call, if there is one.
func (s *fakeSpace) settle() {
	if s.process.busy() {
		(<-s.resumed)()
		s.keys.Settle()
	}
}

func (s *fakeSpace) Write(src []byte, address uint64, lastWord int) error {
	return writeInOrder(s, src, address, lastWord)
}

func (s *fakeSpace) WriteAt(src []byte, at int64) (int, error) {
	if len(src) == 0 {
		return 0, nil
	}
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

func TestASlowClientCostsTheOthersLittle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newFakeSpace()
		burst := func() (waited time.Duration) {
			before := s.waited
			for range 30 {
				s.delay = time.Duration(rapid.IntRange(1, 12).Draw(t, "delay")) * time.Millisecond
				_ = s.keys.Write(&s.span, 0, make([]byte, 8), 1, true)
				s.settle()
			}
			return s.waited - before
		}
		if waited := burst(); waited > 2*blocking.Patience {
			t.Fatalf("a burst held the loop for %v", waited)
		}
		for range 20 {
			s.now = s.now.Add(50 * time.Millisecond)
			burst()
		}
		if s.waited > time.Second/10 || len(s.writes) != 21*30 {
			t.Fatalf("%d writes in a second held the loop for %v", len(s.writes), s.waited)
		}
	})
}

func TestAClientOwesLittleForTheDaemonsOwnPause(t *testing.T) {
	s := newFakeSpace()
	s.process.now = func() clock.Instant { s.now = s.now.Add(time.Minute); return s.now }
	_ = s.keys.Write(&s.span, 0, make([]byte, 8), 1, true)
	if s.process.debt > blocking.Patience {
		t.Errorf("the debt is %v", s.process.debt)
	}
}

func TestLateWritesEqualPlainOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, want := newFakeSpace(), testenv.Noise(1, spaceSize)
		for at := 0; at < spaceSize; {
			s.delay = rapid.SampledFrom([]time.Duration{0, time.Second}).Draw(t, "delay")
			err := s.keys.Write(&s.span, at, want[at:][:4096], 1, at+4096 == spaceSize)
			if _, taken := errors.AsType[*mr.Landing](err); taken || err == nil {
				at += 4096
			} else if !errors.Is(err, mr.ErrNotReady) {
				t.Fatal(err)
			}
			switch rapid.IntRange(0, 3).Draw(t, "then") {
			case 0:
				s.settle()
			case 1:
				s.keys.Flush()
			}
		}
		s.settle()
		if !bytes.Equal(s.bytes, want) {
			t.Fatal("bytes are missing")
		}
	})
}

func TestSendersGetOnWhenEveryReadIsLate(t *testing.T) {
	s := newFakeSpace()
	s.delay = time.Second
	copy(s.bytes, testenv.Noise(1, spaceSize))
	for qpn := range 3 {
		if _, err := s.send(mr.MessageName{QPN: uint32(qpn)}, qpn*4096, spaceSize); !errors.Is(err, mr.ErrNotReady) {
			t.Fatalf("a late read: %v", err)
		}
		s.settle()
	}
	for qpn := range 3 {
		packet, _ := s.send(mr.MessageName{QPN: uint32(qpn)}, qpn*4096, spaceSize)
		testenv.SameBytes(t, "a packet", packet, s.bytes[qpn*4096:][:1024])
	}
	s.process.await(nil)
	if _, err := s.send(mr.MessageName{}, 0, spaceSize); err == nil {
		t.Error("what was read before a reset is sent after it")
	}
	s.settle()
}
