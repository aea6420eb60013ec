// Package frame reads and writes the Ethernet, IP and UDP headers of a frame in place, and cuts trains into
// packets. Parse checks lengths once; no accessor on its result can panic, and nothing allocates.
package frame

import (
	"encoding/binary"

	"github.com/roced/roced/internal/drop"
)

// The sizes of the headers. An IPv4 header with options is not taken.
const (
	EthernetSize = 14
	TagSize      = 4
	IPv4Size     = 20
	IPv6Size     = 40
	UDPSize      = 8
	MaxHeaders   = EthernetSize + TagSize + IPv6Size + UDPSize
)

// Where the fields are, each from the start of its header. Programs that run in the kernel need them too.
const (
	SourceMACAt = 6
	EtherTypeAt = 12

	IPv4LengthAt      = 2
	IPv4IDAt          = 4
	IPv4FragmentAt    = 6
	IPv4ProtocolAt    = 9
	IPv4ChecksumAt    = 10
	IPv4SourceAt      = 12
	IPv4DestinationAt = 16

	IPv6LengthAt      = 4
	IPv6ProtocolAt    = 6
	IPv6SourceAt      = 8
	IPv6DestinationAt = 24

	UDPDestinationAt = 2
	UDPLengthAt      = 4
	UDPChecksumAt    = 6
)

// The values of some fields.
const (
	VLANMask     = 0x0FFF // the ID in an 802.1Q tag control word
	PlainIPv4    = 0x45   // the first byte of a header without options
	FragmentMask = 0x3FFF // the offset and More Fragments

	etherTypeIPv4 = 0x0800
	etherTypeIPv6 = 0x86DD
	etherTypeVLAN = 0x8100
	protocolUDP   = 17
	dontFragment  = 0x4000
)

var be = binary.BigEndian

// Headers are a frame's Ethernet, IP and UDP headers, with at most one 802.1Q tag. They alias the frame.
type Headers []byte

// Parse splits a frame, and leaves out Ethernet's padding. It takes only whole UDP datagrams, for any port, and
// ignores their checksums. With BadUDPLength the headers are still returned.
func Parse(b []byte) (h Headers, payload []byte, dropped drop.Reason) {
	if len(b) < EthernetSize+IPv4Size+UDPSize {
		return nil, nil, drop.NotRoCE
	}
	ipAt := Headers(b).ipAt()
	var udpAt, end int
	switch etherType, ip := be.Uint16(b[ipAt-2:]), b[ipAt:]; {
	case etherType == etherTypeIPv4 && ip[IPv4ProtocolAt] == protocolUDP:
		if ip[0] != PlainIPv4 || ipv4Sum(ip) != 0xFFFF {
			return nil, nil, drop.BadIPHeader
		}
		if be.Uint16(ip[IPv4FragmentAt:])&^dontFragment != 0 {
			return nil, nil, drop.IPFragment
		}
		udpAt, end = ipAt+IPv4Size, ipAt+int(be.Uint16(ip[IPv4LengthAt:]))
	case etherType == etherTypeIPv6 && ip[IPv6ProtocolAt] == protocolUDP:
		if ip[0]>>4 != 6 {
			return nil, nil, drop.BadIPHeader
		}
		udpAt, end = ipAt+IPv6Size, ipAt+IPv6Size+int(be.Uint16(ip[IPv6LengthAt:]))
	default:
		return nil, nil, drop.NotRoCE
	}
	if end > len(b) || end < udpAt+UDPSize {
		return nil, nil, drop.BadIPHeader
	}
	h = b[:udpAt+UDPSize]
	if int(be.Uint16(b[udpAt+UDPLengthAt:])) != end-udpAt {
		return h, nil, drop.BadUDPLength
	}
	return h, b[len(h):end], drop.None
}

// DestinationMAC returns the station or group that the frame is for.
func (h Headers) DestinationMAC() [6]byte { return [6]byte(h) }

// SourceMAC returns the station that sent the frame.
func (h Headers) SourceMAC() [6]byte { return [6]byte(h[SourceMACAt:]) }

// Tag returns the 802.1Q tag control word, if the frame has one.
func (h Headers) Tag() (tag uint16, tagged bool) {
	if be.Uint16(h[EtherTypeAt:]) != etherTypeVLAN {
		return 0, false
	}
	return be.Uint16(h[EthernetSize:]), true
}

// Network returns the IP and UDP headers.
func (h Headers) Network() Network { return Network(h[h.ipAt():]) }

func (h Headers) ipAt() int {
	if be.Uint16(h[EtherTypeAt:]) == etherTypeVLAN {
		return EthernetSize + TagSize
	}
	return EthernetSize
}
