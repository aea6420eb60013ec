// Package icrc computes RoCEv2's invariant CRC: the IEEE CRC-32 of eight 0xFF bytes and the packet from
// its IP header to the end of its pad, with every field that a router may change counted as all ones.
//
// Nothing here allocates or lets an argument escape, and everything is safe for concurrent use.
package icrc

import "encoding/binary"

// Size is the length of the ICRC on the wire.
const Size = 4

const (
	udpSize         = 8
	ipv4NetworkSize = 20 + udpSize
	ipv6NetworkSize = 40 + udpSize
	bthSize         = 12
)

// afterPrefix is the state after the eight 0xFF bytes that stand for InfiniBand's local route header.
const afterPrefix State = 0xdebb20e3

// State is the ICRC of a packet's bytes so far. Start with Begin.
type State uint32

// Begin folds a packet's headers and changes neither argument. network is the IPv4 header without options
// or the IPv6 header, followed by the UDP header: 28 or 48 bytes. headers is the BTH and as much of what
// follows it as the caller likes. Any other lengths are the caller's bug, and panic.
func Begin(network, headers []byte) State {
	if len(network) != ipv4NetworkSize && len(network) != ipv6NetworkSize || len(headers) < bthSize {
		panic("icrc: Begin needs 28 or 48 bytes of IP and UDP headers, and a whole BTH")
	}
	return begin(network, headers)
}

// Update folds p.
func (s State) Update(p []byte) State { return update(s, p) }

// Copy copies src to the start of dst and folds it. Each byte is read once, so the result describes dst
// even while someone else writes to src. The two must not overlap. It panics if dst is shorter than src.
func (s State) Copy(dst, src []byte) State {
	if len(dst) < len(src) {
		panic("icrc: Copy's destination is shorter than its source")
	}
	return copyUpdate(s, dst, src)
}

// Sum returns the ICRC, which goes on the wire least significant byte first.
func (s State) Sum() uint32 { return ^uint32(s) }

// Holds reports whether a UDP payload, which has room for a BTH and an ICRC, ends in the right ICRC.
func Holds(network, payload []byte) bool {
	end := len(payload) - Size
	return Begin(network, payload[:end]).Sum() == binary.LittleEndian.Uint32(payload[end:])
}

// Seal ends such a payload in the right ICRC.
func Seal(network, payload []byte) {
	end := len(payload) - Size
	binary.LittleEndian.PutUint32(payload[end:], Begin(network, payload[:end]).Sum())
}
