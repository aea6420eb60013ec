package icrc

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"sync"
)

const (
	// LongestHidden is the longest UDP payload that the functions in this file take.
	LongestHidden = 4224
	// idToPayload is the distance from the start of the IPv4 ID to that of the UDP payload.
	idToPayload = ipv4NetworkSize - 4
	// one is the polynomial 1: a State has x^0 in its top bit.
	one State = 1 << 31
)

// In shiftTables, forward[n] is the factor that carries a state over n bytes of zeros, and backward[n] undoes that.
type shiftTables struct {
	forward, backward [idToPayload + LongestHidden]State
}

var shifts = sync.OnceValue(func() *shiftTables {
	t := &shiftTables{}
	up, down := one, one
	for n := range t.forward {
		t.forward[n], t.backward[n] = up, down
		for range 8 {
			up, down = up.timesX(), down.overX()
		}
	}
	return t
})

func (s State) timesX() State { return s>>1 ^ crc32.IEEE&-(s&1) }

func (s State) overX() State {
	carry := s >> 31
	return (s^crc32.IEEE&-carry)<<1 | carry
}

func (s State) times(factor State) (product State) {
	for ; factor != 0; factor <<= 1 {
		product ^= s & -(factor >> 31)
		s = s.timesX()
	}
	return product
}

// RecoverID returns the IPv4 ID with which a packet's ICRC holds, if there is one: a UDP socket does not show it.
//
// A CRC is linear, so the error in the ICRC, carried back to the ID, names the bits of the ID and the flags that would
// mend it. It takes 16 bits of luck for that to leave the flags alone, and no single flipped bit has it. That would
// not be so if DF too were free.
func RecoverID(network, payload []byte) (id uint16, found bool) {
	id, end := binary.BigEndian.Uint16(network[4:]), len(payload)-Size
	syndrome := State(Begin(network, payload[:end]).Sum() ^ binary.LittleEndian.Uint32(payload[end:]))
	if syndrome == 0 || len(payload) > LongestHidden {
		return id, syndrome == 0
	}
	flipped := shifts().backward[idToPayload+end].times(syndrome)
	return id ^ bits.ReverseBytes16(uint16(flipped)), flipped>>16 == 0
}

// FlipID changes the ICRC that ends a UDP payload as flipping the given bits of its IPv4 ID would.
func FlipID(payload []byte, id uint16) {
	end := len(payload) - Size
	change := shifts().forward[idToPayload+end].times(State(bits.ReverseBytes16(id)))
	binary.LittleEndian.PutUint32(payload[end:], binary.LittleEndian.Uint32(payload[end:])^uint32(change))
}
