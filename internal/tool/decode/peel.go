package decode

import (
	"encoding/binary"
	"slices"

	"github.com/roced/roced/layers"
)

// A header says what comes next in a frame: an EtherType, or one of the values above their range.
type header uint32

const (
	ipv4Header     header = 0x0800
	ipv6Header     header = 0x86DD
	ethernetHeader header = 0x6558 // transparent Ethernet bridging
	vlanHeader     header = 0x8100
	providerHeader header = 0x88A8
	oldQinQHeader  header = 0x9100
	mplsHeader     header = 0x8847
	mplsMulticast  header = 0x8848
	nshHeader      header = 0x894F
	ciscoMetadata  header = 0x8909
	aristaHeader   header = 0xD28B
	vnTagHeader    header = 0x8926
	eTagHeader     header = 0x893F // 802.1BR
	backboneHeader header = 0x88E7 // 802.1ah
	erspanHeader   header = 0x88BE // types I and II
	erspan3Header  header = 0x22EB
	grhHeader      header = 0x8915
)

const (
	lrhHeader header = 1<<16 + iota
	osiHeader
	pppBridgingHeader
	// The rest say why a frame is passed over.
	otherTraffic
	cutShort
	badIPLength
	unknownTunnel
	ipFragment
	unknownLink
)

// maxHeaders bounds the work on a frame, and the lists in its record.
const maxHeaders = 64

var be = binary.BigEndian

// peeler finds the innermost packet of a frame, within any tags, mirrors and tunnels.
type peeler struct {
	controlPort uint16
	vlans       []uint16 // of the innermost frame, outermost first
	tunnels     []string
	fragments   reassembler
}

// peel returns the innermost IP header, GRH or LRH, or else the reason that there is none.
func (p *peeler) peel(next header, b []byte) (header, []byte) {
	p.vlans, p.tunnels = p.vlans[:0], p.tunnels[:0]
	for range maxHeaders {
		switch next {
		case ipv4Header, ipv6Header:
			if len(b) > 0 && b[0]>>4 == 6 { // some tunnels have one number for both
				next = ipv6Header
			}
			inner, rest, tunnel := p.ip(next, b)
			if !tunnel {
				return next, b
			}
			next, b = inner, rest
		case grhHeader, lrhHeader, otherTraffic, cutShort, badIPLength, unknownTunnel, ipFragment:
			return next, b
		default:
			next, b = p.link(next, b)
		}
	}
	return unknownTunnel, nil
}

// skip passes a header of the given size.
func skip(next header, b []byte, size int) (header, []byte) {
	if len(b) < size {
		return cutShort, nil
	}
	return next, b[size:]
}

// typed passes a header that holds the next one's EtherType.
func typed(b []byte, size, typeAt int) (header, []byte) {
	if len(b) < size {
		return cutShort, nil
	}
	return header(be.Uint16(b[typeAt:])), b[size:]
}

func (p *peeler) enter(tunnel string) { p.tunnels, p.vlans = append(p.tunnels, tunnel), p.vlans[:0] }

func (p *peeler) link(this header, b []byte) (header, []byte) {
	switch this {
	case ethernetHeader:
		return typed(b, 14, 12)
	case vlanHeader, providerHeader, oldQinQHeader:
		if len(b) >= 2 {
			p.vlans = append(p.vlans, be.Uint16(b)&0xFFF)
		}
		return typed(b, 4, 2)
	case ciscoMetadata, eTagHeader:
		return typed(b, 8, 6)
	case aristaHeader:
		return aristaTimestamp(b)
	case vnTagHeader:
		return typed(b, 6, 4)
	case backboneHeader:
		return skip(ethernetHeader, b, 4)
	case osiHeader:
		return osi(b)
	case pppBridgingHeader:
		return pppBridging(b)
	case mplsHeader, mplsMulticast:
		return p.mpls(b)
	case nshHeader:
		return p.nsh(b)
	case erspanHeader: // with no GRE header to tell the type, as in a cooked capture of a GRE interface
		return p.erspan(b, !looksLikeEthernet(b))
	case erspan3Header:
		return p.erspan(b, true)
	default:
		return otherTraffic, nil
	}
}

// aristaTimestamp passes the time that a switch puts into a frame that it mirrors.
func aristaTimestamp(b []byte) (header, []byte) {
	const timestamp, bits64, bits48 = 1, 1, 2
	switch {
	case len(b) < 4:
		return cutShort, nil
	case be.Uint16(b) == timestamp && b[3]>>4 == bits64:
		return typed(b, 14, 12)
	case be.Uint16(b) == timestamp && b[3]>>4 == bits48:
		return typed(b, 12, 10)
	default:
		return otherTraffic, nil
	}
}

// The IP protocols that lead to a packet.
const (
	protocolIPv4, protocolUDP, protocolIPv6, protocolGRE = 4, 17, 41, 47
	protocolEtherIP, protocolEthernet                    = 97, 143
)

// ip reports false for a packet that is no tunnel.
func (p *peeler) ip(version header, b []byte) (next header, rest []byte, tunnel bool) {
	d, ok := parseIP(version, b)
	switch {
	case !ok:
		return cutShort, nil, true
	case !d.more && d.offset == 0:
		if d.protocol == protocolUDP && !d.snapped && len(d.payload) < udpHeaderSize {
			return badIPLength, nil, true
		}
		return p.ipPayload(d.protocol, d.payload)
	}
	// A mirror of a full frame outgrows the MTU. RoCE itself is never reassembled.
	whole := p.fragments.add(&d)
	if d.snapped && d.offset == 0 {
		whole = d.payload
	}
	if whole != nil {
		if next, rest, tunnel = p.ipPayload(d.protocol, whole); tunnel {
			return next, rest, true
		}
	}
	return ipFragment, nil, true
}

func (p *peeler) ipPayload(protocol byte, b []byte) (next header, rest []byte, tunnel bool) {
	switch protocol {
	case protocolUDP:
		return p.udp(b)
	case protocolGRE:
		next, rest = p.gre(b)
	case protocolIPv4, protocolIPv6:
		p.enter("ip")
		next, rest = rawIP(b)
	case protocolEtherIP:
		p.enter("etherip")
		next, rest = skip(ethernetHeader, b, 2)
	case protocolEthernet:
		p.enter("ip")
		next, rest = ethernetHeader, b
	default:
		return 0, nil, false
	}
	return next, rest, true
}

func (p *peeler) udp(b []byte) (next header, rest []byte, tunnel bool) {
	if len(b) < udpHeaderSize {
		return cutShort, nil, true
	}
	source, dest := be.Uint16(b), be.Uint16(b[2:])
	ours := []uint16{uint16(layers.PortRoCEv2), p.controlPort}
	unwrap := udpTunnels[dest]
	if unwrap == nil && source != p.controlPort {
		unwrap = udpTunnels[source]
	}
	if unwrap == nil || slices.Contains(ours, dest) {
		return 0, nil, false
	}
	next, rest = unwrap(p, b[udpHeaderSize:])
	return next, rest, true
}
