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
