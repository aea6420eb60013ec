package link_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"pgregory.net/rapid"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
)

func TestMemoryLoopIsAQueue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := link.NewMemoryLoop(rapid.IntRange(0, 300_000).Draw(t, "ring"))
		var queued, flushed, lent [][]byte
		frames := make([]link.Frame, 5)
		var serial byte
		t.Repeat(map[string]func(*rapid.T){
			"send": func(t *rapid.T) {
				room := l.Reserve(rapid.IntRange(1, l.Info().MaxTrain).Draw(t, "reserve"))
				if room == nil {
					if len(queued)+len(flushed)+len(lent) == 0 {
						t.Fatal("an empty ring is full")
					}
					return
				}
				serial++
				copy(room, bytes.Repeat([]byte{serial}, len(room)))
				if size := rapid.IntRange(0, len(room)).Draw(t, "commit"); size > 0 {
					l.Commit(size, 0, 0)
					queued = append(queued, bytes.Clone(room[:size]))
				}
			},
			"flush": func(*rapid.T) {
				l.Flush()
				flushed, queued = append(flushed, queued...), nil
			},
			"receive": func(t *rapid.T) {
				n := l.Receive(frames)
				if n > len(flushed) || n == 0 && len(flushed) > 0 {
					t.Fatalf("received %d of %d flushed frames", n, len(flushed))
				}
				lent, flushed = flushed[:n], flushed[n:]
			},
			"": func(t *rapid.T) {
				for i, want := range lent {
					if !bytes.Equal(frames[i].Data, want) {
						t.Fatalf("lent frame %d is not what was sent", i)
					}
				}
			},
		})
	})
}

// Both ends sleep without a deadline, so a lost wake-up hangs the test.
func TestMemoryPairWakesForFramesAndForRoom(t *testing.T) {
	const count = 50_000
	a, b := link.NewMemoryPair(0)
	go func() {
		for i := range uint32(count) {
			size := 4 + int(i*977%4000)
			room := a.Reserve(size)
			for ; room == nil; room = a.Reserve(size) {
				a.Wait(clock.Never)
			}
			binary.BigEndian.PutUint32(room[size-4:], i)
			a.Commit(size, 0, 0)
			a.Flush()
		}
	}()
	frames := make([]link.Frame, 8)
	for next := uint32(0); next < count; {
		b.Wait(clock.Never)
		for _, frame := range frames[:b.Receive(frames)] {
			if got := binary.BigEndian.Uint32(frame.Data[len(frame.Data)-4:]); got != next {
				t.Fatalf("frame %d arrived in place of %d", got, next)
			}
			next++
		}
	}
}

func TestMemoryPairDropsForAClosedPeer(t *testing.T) {
	a, b := link.NewMemoryPair(0)
	b.Close()
	for range 100 {
		if a.Reserve(4000) == nil {
			t.Fatal("the link is stuck")
		}
		a.Commit(4000, 0, 0)
		a.Flush()
	}
	if got := a.Drops().TxRefused; got != 100 {
		t.Errorf("%d frames refused, want 100", got)
	}
}

func TestMemoryBacklogCountsWhatIsNotYetLent(t *testing.T) {
	a, b := link.NewMemoryPair(1 << 20)
	const sent = 10
	for range sent {
		a.Reserve(link.MaxFrame)
		a.Commit(link.MaxFrame, 0, 0)
	}
	a.Flush()
	lent := b.Receive(make([]link.Frame, 3))
	if waiting, capacity := b.Backlog(); waiting != sent-lent || capacity < 240 || capacity > 1<<20/link.MaxFrame {
		t.Errorf("%d of %d frames wait, after %d were lent", waiting, capacity, lent)
	}
}
