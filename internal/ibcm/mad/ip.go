package mad

import (
	"cmp"
	"fmt"
	"net/netip"
)

// Space is a set of 65536 ports, which have nothing to do with the host's TCP and UDP sockets. The values
// are librdmacm's.
type Space uint16

// The spaces.
const (
	TCP Space = 0x0106 // connections
	UDP Space = 0x0111 // datagram services
	IB  Space = 0x013F // either
)

var spaceNames = map[Space]string{TCP: "tcp", UDP: "udp", IB: "ib"}

// Known reports whether s is one of the three.
func (s Space) Known() bool { return s == TCP || s == UDP || s == IB }

func (s Space) String() string { return cmp.Or(spaceNames[s], fmt.Sprintf("%#x", uint16(s))) }

// Service returns the service ID of a port.
func (s Space) Service(port uint16) uint64 { return uint64(s)<<16 | uint64(port) }

// SplitService undoes Space.Service, and reports whether the ID lies in a known space.
func SplitService(id uint64) (space Space, port uint16, ok bool) {
	space = Space(id >> 16)
	return space, uint16(id), id>>32 == 0 && space.Known()
}

// IPHeaderSize is how much of a request's private data the IP header takes.
const IPHeaderSize = 36

// IPHeader starts the private data of a request for a port.
type IPHeader struct {
	Source      netip.AddrPort
	Destination netip.Addr
}

// ParseIPHeader reads the start of a request's private data, and reports whether its versions are known.
func ParseIPHeader(private []byte) (h IPHeader, ok bool) {
	if len(private) < IPHeaderSize || private[0] != 0 {
		return h, false
	}
	var source netip.Addr
	switch private[1] >> 4 {
	case 4:
		source, h.Destination = netip.AddrFrom4([4]byte(private[16:])), netip.AddrFrom4([4]byte(private[32:]))
	case 6:
		source, h.Destination = netip.AddrFrom16([16]byte(private[4:])), netip.AddrFrom16([16]byte(private[20:]))
	default:
		return h, false
	}
	h.Source = netip.AddrPortFrom(source, be.Uint16(private[2:]))
	return h, true
}

// Put writes the header. Unlike in a GID, only zeros precede an IPv4 address.
func (h IPHeader) Put(private []byte) {
	clear(private[:IPHeaderSize])
	private[1] = 6 << 4
	if h.Destination.Is4() {
		private[1] = 4 << 4
	}
	be.PutUint16(private[2:], h.Source.Port())
	for i, addr := range [...]netip.Addr{h.Source.Addr(), h.Destination} {
		copy(private[20+16*i-addr.BitLen()/8:], addr.AsSlice())
	}
}
