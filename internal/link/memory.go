package link

import (
	"net/netip"
	"sync/atomic"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/drop"
)

const (
	// maxTrain stays below the kernel's 64 KiB limit on a segmented frame.
	maxTrain = 1<<16 - 1
	// maxTrainPackets is UDP_MAX_SEGMENTS in the oldest kernels that segment UDP.
	maxTrainPackets = 64
)

// memoryLink is one end of two rings. It loses nothing: while its peer does not read, Reserve returns
// nil, and a Wait after that also ends when there is room again.
type memoryLink struct {
	_        separator
	state    atomic.Uint32
	_        separator
	peer     *memoryLink
	out      recordWriter
	in       recordReader
	maxTrain int
	queued   uint64 // frames committed since the last Flush
	starved  bool   // the last Reserve found the ring full
	refused  atomic.Uint64
}

// NewMemoryPair returns the two ends of a wire made of memory, with a ring of ringBytes each way. A ring
// is never smaller than four of the longest frames, and a train may fill a quarter of it.
func NewMemoryPair(ringBytes int) (Link, Link) {
	a, b := newMemoryLink(ringBytes), newMemoryLink(ringBytes)
	a.listenTo(b)
	b.listenTo(a)
	return a, b
}

// NewMemoryLoop returns a memory link that receives what it sends.
func NewMemoryLoop(ringBytes int) Link {
	l := newMemoryLink(ringBytes)
	l.listenTo(l)
	return l
}

func newMemoryLink(ringBytes int) *memoryLink {
	quarter := max(ringBytes/4&^(cacheLine-1), recordSize(MaxFrame))
	return &memoryLink{
		out:      recordWriter{ring: &recordRing{bytes: make([]byte, 4*quarter)}},
		maxTrain: min(maxTrain, quarter-recordHeader),
	}
}

func (l *memoryLink) listenTo(peer *memoryLink) { l.peer, l.in.ring = peer, peer.out.ring }

func (l *memoryLink) Reserve(size int) []byte {
	if size > l.maxTrain {
		return nil
	}
	room := l.out.reserve(size)
	l.starved = room == nil
	return room
}

func (l *memoryLink) Commit(size, header, stride int) {
	if size-header <= stride {
		stride = 0
	}
	l.out.commit(size, stride)
	l.queued++
}

func (l *memoryLink) Flush() bool {
	ring := l.out.ring
	switch {
	case ring.abandoned.Load():
		l.refused.Add(l.queued)
		ring.released.Store(l.out.position)
	case l.queued > 0:
		ring.published.Store(l.out.position)
		if l.peer.state.Load() >= asleep {
			l.peer.Wake()
		}
	}
	l.queued = 0
	return false
}

func (l *memoryLink) Receive(frames []Frame) int {
	l.release()
	return l.in.read(frames)
}

// Backlog counts in the longest frames, since the ring holds bytes.
func (l *memoryLink) Backlog() (waiting, capacity int) {
	longest := recordSize(MaxFrame)
	capacity = len(l.in.ring.bytes) / longest
	return min((l.in.unread()+longest-1)/longest, capacity), capacity
}

func (l *memoryLink) release() {
	if l.in.release() && l.peer.state.Load() == asleepForRoom {
		l.peer.Wake()
	}
}

func (l *memoryLink) Wait(deadline clock.Instant) {
	l.release()
	state := asleep
	if l.starved {
		state = asleepForRoom
	}
	// The rings are checked after the state is set, so a peer that missed the state is seen here.
	if l.state.CompareAndSwap(awake, state) && l.in.empty() && (!l.starved || !l.out.gainedRoom()) {
		futexSleep(&l.state, state, deadline)
	}
	l.state.Store(awake)
	l.starved = l.starved && !l.out.gainedRoom()
}

func (l *memoryLink) Wake() {
	if l.state.Swap(woken) >= asleep {
		futexWake(&l.state)
	}
}

func (l *memoryLink) Claim([]netip.Addr) error { return nil }

func (l *memoryLink) Info() Info {
	return Info{
		Backend: "memory", Mode: "ring", Reason: "no interface is involved", Queues: 1,
		MaxFrame: MaxFrame, MaxTrain: l.maxTrain, MaxTrainPackets: maxTrainPackets, Lossless: true,
	}
}

func (l *memoryLink) Drops() drop.Link { return drop.Link{TxRefused: l.refused.Load()} }

func (l *memoryLink) Close() error {
	l.in.ring.abandoned.Store(true)
	l.peer.Wake()
	return nil
}
