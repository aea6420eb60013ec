package bth

import "math/bits"

// PSN is a 24-bit packet sequence number. Order with Sub, never with <.
type PSN uint32

// MaxPSN is the PSN before the wrap.
const MaxPSN PSN = mask24

// Add returns the PSN n packets after p.
func (p PSN) Add(n uint32) PSN { return (p + PSN(n)) & mask24 }

// Prev returns the PSN before p.
func (p PSN) Prev() PSN { return (p - 1) & mask24 }

// Sub returns how far p is ahead of q, in [-2^23, 2^23).
func (p PSN) Sub(q PSN) int32 { return int32((p-q)<<8) >> 8 }

// Since returns how many packets lead from q to p, in [0, 2^24).
func (p PSN) Since(q PSN) uint32 { return uint32(p-q) & mask24 }

// QPN is a 24-bit queue pair number.
type QPN uint32

// MulticastQPN addresses every queue pair that is attached to the packet's group.
const MulticastQPN QPN = mask24

// Reserved reports whether the number cannot name an ordinary queue pair: 0 and 1 are for management.
func (q QPN) Reserved() bool { return q <= 1 || q >= MulticastQPN }

// MTU is a path MTU: the payload bytes in a full packet.
type MTU int

const (
	// MinMTU is the smallest path MTU.
	MinMTU MTU = 256
	// MaxMTU is the largest path MTU.
	MaxMTU MTU = 4096
	// LinkOverhead is the room that a ConnectX leaves for headers and the ICRC within the link MTU.
	LinkOverhead = 96
)

// Valid reports whether m is 256, 512, 1024, 2048 or 4096.
func (m MTU) Valid() bool { return m >= MinMTU && m <= MaxMTU && m&(m-1) == 0 }

// Packets returns how many packets carry a message. An empty message takes one.
func (m MTU) Packets(length uint32) uint32 {
	return max(1, uint32((uint64(length)+uint64(m)-1)>>bits.TrailingZeros(uint(m))))
}

// MTUWithin returns the largest path MTU that a link carries, or 0 if it carries none.
func MTUWithin(linkMTU int) MTU {
	for m := MaxMTU; m >= MinMTU; m /= 2 {
		if int(m)+LinkOverhead <= linkMTU {
			return m
		}
	}
	return 0
}

// MTUHolding returns the smallest path MTU whose packets hold the payload, or 0 if none does.
func MTUHolding(payload int) MTU {
	for m := MinMTU; m <= MaxMTU; m *= 2 {
		if payload <= int(m) {
			return m
		}
	}
	return 0
}
