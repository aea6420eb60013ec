package icrc

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"sync"
)

// Hidden is the word of an IPv4 header that a UDP socket does not show: the ID, then the flags and the fragment
// offset. It also stands for a difference between two such words.
type Hidden uint32

// DontFragment is the only flag that a whole packet may have.
const DontFragment Hidden = 0x4000

// ID returns the IPv4 ID.
func (h Hidden) ID() uint16 { return uint16(h >> 16) }

func (h Hidden) possible() bool { return h&0xFFFF&^DontFragment == 0 }

const (
	// LongestHidden is the longest UDP payload that the functions in this file take.
	LongestHidden = 4224
	// hiddenToPayload is the distance from the start of the hidden word to that of the UDP payload.
	hiddenToPayload = ipv4NetworkSize - 4
	// one is the polynomial 1: a State has x^0 in its top bit.
	one State = 1 << 31
)

// Alias is a bit of a packet that, when flipped, changes the ICRC just as another hidden word would.
type Alias struct {
	// Offset is that of the bit's byte in the UDP payload.
	Offset     int
	Difference Hidden
}

type hiddenTables struct {
	// forward[n] carries a state over n bytes of zeros, and backward[n] undoes that.
	forward, backward [hiddenToPayload + LongestHidden]State
	aliases           []Alias
}

var hidden = sync.OnceValue(func() *hiddenTables {
	t := &hiddenTables{}
	up, down := one, one
	for n := range t.forward {
		t.forward[n], t.backward[n] = up, down
		for range 8 {
			up, down = up.timesX(), down.overX()
		}
		for bit := 0; bit < 8 && n >= hiddenToPayload; bit++ {
			if difference := t.backward[n].times(1 << bit).asHidden(); difference.possible() {
				t.aliases = append(t.aliases, Alias{n - hiddenToPayload, difference})
			}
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

func (s State) asHidden() Hidden { return Hidden(bits.ReverseBytes32(uint32(s))) }

// Explain returns how an IPv4 packet's hidden word must differ from that in network for its ICRC to hold. A CRC is
// linear, so there is exactly one such difference. It is false if no whole packet has that word.
func Explain(network, payload []byte) (difference Hidden, possible bool) {
	end := len(payload) - Size
	syndrome := State(Begin(network, payload[:end]).Sum() ^ binary.LittleEndian.Uint32(payload[end:]))
	if syndrome == 0 || len(payload) > LongestHidden {
		return 0, syndrome == 0
	}
	difference = hidden().backward[hiddenToPayload+end].times(syndrome).asHidden()
	return difference, difference.possible()
}

// Aliases lists those in a UDP payload of a length, its ICRC included. No other flipped bit can be explained.
func Aliases(length int) []Alias {
	all := hidden().aliases
	for len(all) > 0 && all[len(all)-1].Offset >= length {
		all = all[:len(all)-1]
	}
	return all
}

// FlipID changes the ICRC that ends a UDP payload as flipping the given bits of its IPv4 ID would.
func FlipID(payload []byte, id uint16) {
	end := len(payload) - Size
	change := hidden().forward[hiddenToPayload+end].times(State(bits.ReverseBytes16(id)))
	binary.LittleEndian.PutUint32(payload[end:], binary.LittleEndian.Uint32(payload[end:])^uint32(change))
}
