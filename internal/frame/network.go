package frame

import "net/netip"

// The ECN bits of a traffic class.
const (
	ECNMask               = 3
	ECT0                  = 2
	CongestionExperienced = 3
)

// Network is an IPv4 or IPv6 header and the UDP header after it: what the ICRC covers before the BTH.
type Network []byte

// IsIPv4 tells the versions apart.
func (n Network) IsIPv4() bool { return len(n) == IPv4Size+UDPSize }

// IP returns the IP header alone.
func (n Network) IP() []byte { return n[:len(n)-UDPSize] }

func (n Network) udp() []byte { return n[len(n)-UDPSize:] }

// Source returns the IP source.
func (n Network) Source() netip.Addr {
	if n.IsIPv4() {
		return netip.AddrFrom4([4]byte(n[IPv4SourceAt:]))
	}
	return netip.AddrFrom16([16]byte(n[IPv6SourceAt:]))
}

// Destination returns the IP destination.
func (n Network) Destination() netip.Addr {
	if n.IsIPv4() {
		return netip.AddrFrom4([4]byte(n[IPv4DestinationAt:]))
	}
	return netip.AddrFrom16([16]byte(n[IPv6DestinationAt:]))
}

// DestinationPort returns UDP's.
func (n Network) DestinationPort() uint16 { return be.Uint16(n.udp()[UDPDestinationAt:]) }

// PayloadLength returns the bytes that follow the UDP header.
func (n Network) PayloadLength() int { return int(be.Uint16(n.udp()[UDPLengthAt:])) - UDPSize }

// TrafficClass returns the DSCP and the ECN bits.
func (n Network) TrafficClass() uint8 { return uint8(be.Uint16(n) >> n.ecnShift()) }

// HopLimit returns that, or the TTL.
func (n Network) HopLimit() uint8 {
	if n.IsIPv4() {
		return n[IPv4ProtocolAt-1]
	}
	return n[IPv6ProtocolAt+1]
}

// ECN returns the low two bits of the traffic class.
func (n Network) ECN() uint8 { return n[1] >> n.ecnShift() & ECNMask }

// MarkCongested sets the ECN bits as a congested switch does.
func (n Network) MarkCongested() { n[1] |= CongestionExperienced << n.ecnShift() }

func (n Network) ecnShift() uint {
	if n.IsIPv4() {
		return 0
	}
	return 4
}

// IDMask has the bits of an ID that the header holds: none in IPv6.
func (n Network) IDMask() uint16 {
	if n.IsIPv4() {
		return 0xFFFF
	}
	return 0
}

// ID returns the IPv4 ID, or zero in IPv6.
func (n Network) ID() uint16 { return be.Uint16(n[IPv4IDAt:]) & n.IDMask() }

// Stamp writes the lengths for a UDP payload, and the IPv4 ID. It leaves the checksums, which the ICRC ignores.
func (n Network) Stamp(payload int, id uint16) {
	length := uint16(UDPSize + payload)
	be.PutUint16(n[len(n)-UDPSize+UDPLengthAt:], length)
	if n.IsIPv4() {
		be.PutUint32(n[IPv4LengthAt:], uint32(IPv4Size+length)<<16|uint32(id))
	} else {
		be.PutUint16(n[IPv6LengthAt:], length)
	}
}

// Complete is Stamp and SetChecksums for a copy of what Encode wrote, which may have been stamped since. It is
// faster: it only adds the length and the ID to Encode's checksum.
func (n Network) Complete(payload int, id uint16) {
	n.Stamp(payload, id)
	if n.IsIPv4() {
		sum := uint32(^be.Uint16(n[IPv4ChecksumAt:])) + uint32(len(n)+payload) + uint32(id)
		be.PutUint16(n[IPv4ChecksumAt:], ^fold(sum))
	}
}

// SetChecksums computes the IPv4 header's, and makes UDP's zero, as RoCE sends it.
func (n Network) SetChecksums() {
	be.PutUint16(n.udp()[UDPChecksumAt:], 0)
	if n.IsIPv4() {
		// Adding a word's complement takes that word out of the sum.
		be.PutUint16(n[IPv4ChecksumAt:], ^fold(uint32(ipv4Sum(n))+uint32(^be.Uint16(n[IPv4ChecksumAt:]))))
	}
}

// SeedUDPChecksum puts the sum of the pseudo-header in a train's UDP checksum. Whoever cuts the train
// finishes each packet's checksum from there.
func (n Network) SeedUDPChecksum() {
	addresses := n.IP()[IPv6SourceAt:]
	if n.IsIPv4() {
		addresses = n.IP()[IPv4SourceAt:]
	}
	sum := uint32(protocolUDP + UDPSize + n.PayloadLength())
	for i := 0; i < len(addresses); i += 2 {
		sum += uint32(be.Uint16(addresses[i:]))
	}
	be.PutUint16(n.udp()[UDPChecksumAt:], fold(sum))
}

// ipv4Sum is the one's complement sum of a header: all ones if its checksum is right.
func ipv4Sum(h []byte) uint16 {
	_ = h[IPv4Size-1]
	sum := uint64(be.Uint32(h)) + uint64(be.Uint32(h[4:])) + uint64(be.Uint32(h[8:])) +
		uint64(be.Uint32(h[12:])) + uint64(be.Uint32(h[16:]))
	return fold(uint32(sum&0xFFFF + sum>>16))
}

func fold(sum uint32) uint16 {
	sum = sum&0xFFFF + sum>>16
	return uint16(sum + sum>>16)
}
