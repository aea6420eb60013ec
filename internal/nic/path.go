package nic

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// MaxHandles bounds the address handles of a NIC.
const MaxHandles = 1 << 18

const (
	ethernetSize = 14
	vlanSize     = 4
	ipv4Size     = 20
	ipv6Size     = 40
	udpSize      = 8

	etherTypeIPv4 = 0x0800
	etherTypeIPv6 = 0x86DD
	etherTypeVLAN = 0x8100
	vlanIDMask    = 0x0FFF
	protocolUDP   = 17
	dontFragment  = 0x4000
	defaultTTL    = 64

	ecnMask    = 3
	ecnCapable = 2 // ECT(0)
	ecnMarked  = 3
)

// Path is the way to one destination, as ready-made Ethernet, IP and UDP headers.
type Path struct {
	hop   route.Hop
	marks rdma.Marks
	peer  *peer

	header   [ethernetSize + vlanSize + ipv6Size + udpSize]byte
	ipAt     int
	size     int
	partial  uint32 // the IPv4 header's sum without length and ID
	mirrored uint16 // the ID that the peer's frames carry
	flow     uint32
	domain   *mr.Domain // an address handle's
}

// Hop returns the path's addresses.
func (p *Path) Hop() route.Hop { return p.hop }

// Marks returns the path's header fields, with the defaults filled in.
func (p *Path) Marks() rdma.Marks { return p.marks }

// NewPath makes a path. Its UDP source port comes from the flow label, or else from the two queue pair
// numbers as in Linux, so that routers keep each connection's packets in order.
func (n *NIC) NewPath(hop route.Hop, marks rdma.Marks, local, remote bth.QPN) *Path {
	if marks.TrafficClass&ecnMask == 0 && !n.config.NoECN {
		marks.TrafficClass |= ecnCapable
	}
	if marks.HopLimit == 0 {
		marks.HopLimit = defaultTTL
	}
	if marks.Port == 0 {
		marks.Port = bth.Port
	}
	const labelMask = 1<<20 - 1
	marks.FlowLabel &= labelMask
	p := &Path{marks: marks, flow: marks.FlowLabel, peer: n.peerAt(hop)}
	if p.flow == 0 {
		mixed := uint64(local) * uint64(remote)
		mixed ^= mixed >> 20
		p.flow = uint32(mixed^mixed>>40) & labelMask
	}
	n.Reroute(p, hop)
	return p
}

// Reroute gives a path a new next hop to the same destination.
func (n *NIC) Reroute(p *Path, hop route.Hop) {
	p.hop = hop
	p.build()
	if (hop.Local || hop.Destination.IsMulticast()) && n.loopback.link == nil {
		n.loopback.attach(link.NewMemoryLoop(loopbackRing), &n.counters)
	}
}

// ReleasePath ends a path that is neither a queue pair's nor an address handle's.
func (n *NIC) ReleasePath(p *Path) { n.releasePeer(p.peer) }

// AddHandle makes a path an address handle for the UD queue pairs of a domain.
func (n *NIC) AddHandle(p *Path, domain *mr.Domain) (uint32, error) {
	if len(n.handles) >= MaxHandles {
		n.ReleasePath(p)
		return 0, fmt.Errorf("the device has its limit of %d address handles: close some", MaxHandles)
	}
	var handle uint32
	for handle == 0 || n.handles[handle] != nil {
		handle = n.config.Random.Uint32()
	}
	p.domain, n.handles[handle] = domain, p
	return handle, nil
}

// RemoveHandle ends an address handle.
func (n *NIC) RemoveHandle(handle uint32) {
	n.ReleasePath(n.handles[handle])
	delete(n.handles, handle)
}

// Handles returns the paths of all address handles.
func (n *NIC) Handles() []*Path {
	paths := make([]*Path, 0, len(n.handles))
	for _, p := range n.handles {
		paths = append(paths, p)
	}
	return paths
}

func (p *Path) isIPv4() bool { return p.size-p.ipAt == ipv4Size+udpSize }

// mirror tags our frames as the peer's are, which reaches a VLAN that the host has no device for.
func (p *Path) mirror(vlan uint16) {
	if vlan != p.mirrored {
		p.mirrored = vlan
		p.build()
	}
}

func (p *Path) build() {
	be, hop, marks := binary.BigEndian, &p.hop, &p.marks
	b := append(append(p.header[:0], hop.NextMAC[:]...), hop.SourceMAC[:]...)
	if tag := marks.Tag | cmp.Or(marks.Tag&vlanIDMask, hop.VLAN, p.mirrored); tag != 0 {
		b = be.AppendUint16(be.AppendUint16(b, etherTypeVLAN), tag)
	}
	p.ipAt = len(b) + 2
	source, destination := hop.Source.As16(), hop.Destination.As16()
	if hop.Destination.Is4() {
		b = append(be.AppendUint16(b, etherTypeIPv4), 0x45, marks.TrafficClass, 0, 0, 0, 0)
		b = append(be.AppendUint16(b, dontFragment), marks.HopLimit, protocolUDP, 0, 0)
		b = append(append(b, source[12:]...), destination[12:]...)
		p.partial = ipv4Sum(b[p.ipAt:])
	} else {
		b = be.AppendUint32(be.AppendUint16(b, etherTypeIPv6), 6<<28|uint32(marks.TrafficClass)<<20|marks.FlowLabel)
		b = append(append(append(b, 0, 0, protocolUDP, marks.HopLimit), source[:]...), destination[:]...)
	}
	b = be.AppendUint16(b, 0xC000|uint16(p.flow&0x3FFF^p.flow>>14))
	p.size = len(be.AppendUint32(be.AppendUint16(b, marks.Port), 0))
}

// stamp writes the lengths and the ID into a copy of the path's headers, or into the path's own.
func (p *Path) stamp(header []byte, udpPayload int, id uint16) {
	be, ip := binary.BigEndian, header[p.ipAt:p.size]
	udpLength := uint32(udpSize + udpPayload)
	be.PutUint16(ip[len(ip)-4:], uint16(udpLength))
	if !p.isIPv4() {
		be.PutUint16(ip[4:], uint16(udpLength))
		return
	}
	length := ipv4Size + udpLength
	be.PutUint32(ip[2:], length<<16|uint32(id))
	be.PutUint16(ip[10:], ^fold(p.partial+length+uint32(id)))
}

// ipv4Sum adds up the 16-bit words of a header, with carries still to fold.
func ipv4Sum(h []byte) uint32 {
	be := binary.BigEndian
	_ = h[ipv4Size-1]
	sum := uint64(be.Uint32(h)) + uint64(be.Uint32(h[4:])) + uint64(be.Uint32(h[8:])) +
		uint64(be.Uint32(h[12:])) + uint64(be.Uint32(h[16:]))
	return uint32(sum&0xFFFF + sum>>16)
}

func fold(sum uint32) uint16 {
	sum = sum&0xFFFF + sum>>16
	return uint16(sum + sum>>16)
}
