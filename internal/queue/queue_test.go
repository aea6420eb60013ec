package queue

import (
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

const depth = 8

// nearWrap returns an empty ring whose indexes are about to pass 2^32.
func nearWrap(shape Shape) (Place, uint32) {
	const start = math.MaxUint32 - 20
	place := shape.OnHeap()
	r := ringAt(place)
	r.produced.Store(start)
	r.consumed.Store(start)
	return place, start
}

// fifo is any of the rings, with a number in each entry.
type fifo struct {
	ring *ring
	put  func(id uint64) bool
	take func() (uint64, bool)
}

func segmentsFor(id uint64) []Segment {
	return slices.Repeat([]Segment{{Addr: id, Length: 1, Key: 2}}, int(id%3))
}

func sendFIFO(t *testing.T) fifo {
	place, oldest := nearWrap(SendShape(depth, 2, 0))
	program, engine := SendQueueAt(place), SendQueueAt(place)
	put := func(id uint64) bool { return program.Post(&Send{ID: id}, segmentsFor(id)) == nil }
	return fifo{&program.ring, put, func() (uint64, bool) {
		if engine.Posted(oldest) == oldest {
			return 0, false
		}
		request := *engine.Request(oldest)
		if got := engine.Segments(oldest, &request); !slices.Equal(got, segmentsFor(request.ID)) {
			t.Errorf("request %d has segments %v", request.ID, got)
		}
		oldest++
		engine.Release(oldest)
		return request.ID, true
	}}
}

func receiveFIFO(t *testing.T) fifo {
	place, start := nearWrap(ReceiveShape(depth, 2))
	program, engine := ReceiveQueueAt(place), ReceiveQueueAt(place)
	engine.taken = start
	return fifo{&program.ring, func(id uint64) bool { return program.Post(id, segmentsFor(id)) == nil }, func() (uint64, bool) {
		id, got, ok := engine.Take(nil)
		if ok && !slices.Equal(got, segmentsFor(id)) {
			t.Errorf("receive %d has segments %v", id, got)
		}
		return id, ok
	}}
}

func completionFIFO(*testing.T) fifo {
	place, start := nearWrap(CompletionShape(depth))
	program, engine := CompletionQueueAt(place), CompletionQueueAt(place)
	engine.pushed = start
	return fifo{&program.ring, func(id uint64) bool { return engine.Push(&Completion{ID: id}) }, func() (uint64, bool) {
		var into [1]Completion
		n := program.Poll(into[:])
		return into[0].ID, n == 1
	}}
}

func streamFIFO(*testing.T) fifo {
	place, start := nearWrap(Shape{Depth: depth, Stride: StreamShape.Stride})
	program, engine := StreamAt(place), StreamAt(place)
	engine.pushed = start
	put := func(id uint64) bool {
		ok, _ := engine.Push(make([]byte, id), int64(id))
		return ok
	}
	return fifo{&program.ring, put, func() (uint64, bool) {
		payload, offset, ok := program.Peek()
		if ok {
			program.Pop()
		}
		return uint64(offset), ok && len(payload) == int(offset)
	}}
}

func TestRingsKeepOrderAndDepthAcrossTheWrap(t *testing.T) {
	for name, open := range map[string]func(*testing.T) fifo{"send": sendFIFO, "receive": receiveFIFO, "completion": completionFIFO, "stream": streamFIFO} {
		for seed := range uint64(50) {
			random, q := rand.New(rand.NewPCG(seed, 0)), open(t)
			for put, taken := uint64(0), uint64(0); taken < 100; {
				if random.IntN(2) == 0 {
					hasRoom := put-taken < depth
					if q.put(put) != hasRoom {
						t.Fatalf("%s, seed %d: wrong answer to a post with %d held", name, seed, put-taken)
					}
					put = min(put+1, taken+depth)
				} else {
					if id, ok := q.take(); ok != (taken < put) || ok && id != taken {
						t.Fatalf("%s, seed %d: took %d (%v), want %d of %d", name, seed, id, ok, taken, put)
					}
					taken = min(taken+1, put)
				}
				if q.ring.Len() != int(put-taken) {
					t.Fatalf("%s, seed %d: length %d, want %d", name, seed, q.ring.Len(), put-taken)
				}
			}
		}
	}
}

func TestGarbageKeepsTheEngineInsideTheRing(t *testing.T) {
	for seed := range 200 {
		source := rand.NewChaCha8([32]byte{byte(seed)})
		garbage := func(shape Shape) Place {
			place := shape.OnHeap()
			_, _ = source.Read(place.Memory)
			return place
		}
		sends, oldest := SendQueueAt(garbage(SendShape(depth, 2, 0))), uint32(source.Uint64())
		request := *sends.Request(oldest)
		if sends.Posted(oldest)-oldest > depth || len(sends.Segments(oldest, &request)) > 2 || len(sends.InlineData(oldest, &request)) > 2*segmentSize {
			t.Fatalf("seed %d: the send queue yields more than it can hold", seed)
		}
		receives := ReceiveQueueAt(garbage(ReceiveShape(depth, 2)))
		if _, segments, _ := receives.Take(nil); len(segments) > 2 || receives.Len() > depth {
			t.Fatalf("seed %d: the receive queue yields more than it can hold", seed)
		}
		completions, pushed := CompletionQueueAt(garbage(CompletionShape(depth))), 0
		for pushed <= depth && completions.Push(&Completion{}) {
			pushed++
		}
		if pushed > depth {
			t.Fatalf("seed %d: the completion queue takes more than it can hold", seed)
		}
		bell := new(Doorbell)
		bell.groups.Store(math.MaxUint64)
		for i := range bell.words {
			bell.words[i].Store(source.Uint64())
		}
		if rung := bell.Answer(nil, 100); len(rung) == 0 || slices.Max(rung) >= 128 {
			t.Fatalf("seed %d: a doorbell of 100 slots answers %v", seed, rung)
		}
	}
}

func TestARequestThatDoesNotFitIsRefused(t *testing.T) {
	sends, receives := SendQueueAt(SendShape(1, 1, 16).OnHeap()), ReceiveQueueAt(ReceiveShape(1, 1).OnHeap())
	two := make([]Segment, 2)
	if !errors.Is(sends.Post(&Send{}, two), ErrSegments) || !errors.Is(receives.Post(0, two), ErrSegments) ||
		!errors.Is(sends.PostInline(&Send{}, make([]byte, 17)), ErrInline) || sends.Len()+receives.Len() != 0 {
		t.Error("an oversized request was taken, or refused for another reason")
	}
}

func TestTheDoorbellAnswersEachRungSlotOnce(t *testing.T) {
	random, bell := rand.New(rand.NewPCG(1, 0)), new(Doorbell)
	for round := range 500 {
		inUse, rung := 1<<random.IntN(17), map[uint16]bool{}
		asleep := random.IntN(2) == 0
		if asleep && !bell.RequestWakeup() {
			t.Fatalf("round %d: a silent doorbell forbids sleep", round)
		}
		for i := range 1 + random.IntN(50) {
			slot := uint16(random.IntN(inUse))
			rung[slot] = true
			if wake := bell.Ring(slot); wake != (asleep && i == 0) {
				t.Fatalf("round %d: ring %d wakes: %v", round, i, wake)
			}
		}
		if bell.RequestWakeup() {
			t.Fatalf("round %d: a rung doorbell allows sleep", round)
		}
		bell.CancelWakeup()
		if got, want := bell.Answer(nil, inUse), slices.Sorted(maps.Keys(rung)); !slices.Equal(got, want) {
			t.Fatalf("round %d: answered %v, want %v", round, got, want)
		}
	}
}
