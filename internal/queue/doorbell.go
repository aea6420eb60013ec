package queue

import (
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// Slots is how many queue pairs one doorbell serves.
const Slots = 1 << 16

const wordsPerGroup = Slots / 64 / 64

// Doorbell tells the engine which queue pairs have new requests, so that idle ones cost it nothing. Any
// number of producers may ring. The zero value is ready.
type Doorbell struct {
	groups     atomic.Uint64 // a bit for each group of words
	needWakeup atomic.Uint32
	_          [cacheLine - 12]byte
	naps       atomic.Uint32 // a futex, odd while a client's thread wants waking by the next completion
	engineCPU  atomic.Uint32 // plus one; zero is unknown
	crowd      atomic.Uint32 // napping clients for each core
	writes     atomic.Uint32 // that peers have sent to the client
	_          [cacheLine - 16]byte
	words      [Slots / 64]atomic.Uint64 // a bit for each slot
}

// DoorbellSize is the bytes that a doorbell takes.
const DoorbellSize = int(unsafe.Sizeof(Doorbell{}))

// DoorbellAt returns the doorbell in memory that is aligned to 8 bytes.
func DoorbellAt(memory []byte) *Doorbell {
	return (*Doorbell)(unsafe.Pointer(&memory[:DoorbellSize][0]))
}

// Ring marks a slot, and reports whether the caller must wake the engine.
func (d *Doorbell) Ring(slot uint16) (wake bool) {
	set(&d.words[slot/64], slot%64)
	set(&d.groups, slot/64/wordsPerGroup)
	return d.needWakeup.Load() != 0 && d.needWakeup.Swap(0) != 0
}

// set spares the locked instruction when the bit is there, as it is for all but the first of a burst.
func set(word *atomic.Uint64, bit uint16) {
	if word.Load()>>bit&1 == 0 {
		word.Or(1 << bit)
	}
}

// Answer clears the marked slots and appends them to into. It is the engine's. It reads only the words of
// the slots in use, so that garbage costs no more than ringing those.
func (d *Doorbell) Answer(into []uint16, inUse int) []uint16 {
	if d.groups.Load() == 0 {
		return into
	}
	for groups := d.groups.Swap(0); groups != 0; groups &= groups - 1 {
		first := bits.TrailingZeros64(groups) * wordsPerGroup
		for i := first; i < first+wordsPerGroup && i*64 < inUse; i++ {
			if d.words[i].Load() == 0 {
				continue
			}
			for word := d.words[i].Swap(0); word != 0; word &= word - 1 {
				into = append(into, uint16(i*64+bits.TrailingZeros64(word)))
			}
		}
	}
	return into
}

// RequestWakeup asks producers for a wake-up, and reports whether the engine may now sleep. CancelWakeup must follow.
func (d *Doorbell) RequestWakeup() bool {
	d.needWakeup.Store(1)
	return d.groups.Load() == 0
}

// CancelWakeup says that the engine is polling again.
func (d *Doorbell) CancelWakeup() { d.needWakeup.Store(0) }

// Napping reports whether a thread of the client wants waking by the next completion.
func (d *Doorbell) Napping() bool { return d.naps.Load()&1 != 0 }

// EndNaps keeps the threads that are about to nap from doing so, and returns the futex on which others do.
func (d *Doorbell) EndNaps() *atomic.Uint32 {
	d.naps.Add(1)
	return &d.naps
}

// NoteWrite counts a peer's WRITE, for which the client may be watching its memory. It comes before the data lands,
// so that a client never takes a WRITE that it has already seen for the next.
func (d *Doorbell) NoteWrite() { d.writes.Add(1) }

// Advise tells the client's polling threads which CPU to keep off, and how many clients nap for each core.
func (d *Doorbell) Advise(engineCPU, crowd int) {
	update(&d.engineCPU, uint32(engineCPU+1))
	update(&d.crowd, uint32(crowd))
}

// update leaves an unchanged word in its readers' caches.
func update(word *atomic.Uint32, value uint32) {
	if word.Load() != value {
		word.Store(value)
	}
}
