package decode

import "bytes"

var udpTunnels = map[uint16]func(*peeler, []byte) (header, []byte){
	4754: (*peeler).gre,
	4789: (*peeler).vxlan,
	4790: (*peeler).vxlanGPE,
	6081: (*peeler).geneve,
	6635: (*peeler).mpls,
	8472: (*peeler).vxlan, // Linux's default
}

const (
	greChecksum, greRouting, greKey, greSequence = 0x8000, 0x4000, 0x2000, 0x1000
	greAcknowledgement                           = 0x0080

	greEoIP, grePPP, greWCCP, greMellanox header = 0x6400, 0x880B, 0x883E, 0x8949
	greArubaFirst, greArubaLast           header = 0x8200, 0x8370

	mellanoxHeaderSize = 22
)

func (p *peeler) gre(b []byte) (header, []byte) {
	size, ok := greSize(b)
	if !ok {
		return cutShort, nil
	}
	flags, protocol := be.Uint16(b), header(be.Uint16(b[2:]))
	b = b[size:]
	if protocol == erspanHeader || protocol == erspan3Header {
		// Type I has no header of its own, and no sequence number.
		return p.erspan(b, protocol == erspan3Header || flags&greSequence != 0 || hasERSPAN2Header(b))
	}
	p.enter("gre")
	switch protocol {
	case ethernetHeader, ipv4Header, ipv6Header, mplsHeader, mplsMulticast, nshHeader, vlanHeader, grhHeader:
		return protocol, b
	case greEoIP:
		return ethernetHeader, b
	case ciscoMetadata: // here its EtherType comes first
		return typed(b, 8, 0)
	case grePPP:
		return ppp(b)
	case greWCCP:
		if len(b) >= 4 && b[0]>>4 != 4 { // version 2's redirect header
			b = b[4:]
		}
		return rawIP(b)
	case greMellanox:
		if len(b) > mellanoxHeaderSize && !looksLikeEthernet(b) {
			return ethernetHeader, b[mellanoxHeaderSize:]
		}
	}
	if protocol >= greArubaFirst && protocol <= greArubaLast {
		if next, rest := wirelessData(b); next != unknownTunnel {
			return next, rest
		}
	}
	if looksLikeEthernet(b) { // many switches let their user choose the protocol
		return ethernetHeader, b
	}
	return unknownTunnel, nil
}

func greSize(b []byte) (size int, ok bool) {
	if len(b) < 4 {
		return 0, false
	}
	flags := be.Uint16(b)
	size = 4
	for _, field := range []uint16{greChecksum | greRouting, greKey, greSequence} {
		if flags&field != 0 {
			size += 4
		}
	}
	if flags&greAcknowledgement != 0 && header(be.Uint16(b[2:])) == grePPP {
		size += 4
	}
	for more := flags&greRouting != 0; more; { // source route entries, up to an empty one
		if len(b) < size+4 {
			return 0, false
		}
		more = be.Uint16(b[size:]) != 0 || b[size+3] != 0
		size += 4 + int(b[size+3])
	}
	return size, len(b) >= size
}

// looksLikeEthernet guesses, where no header says.
func looksLikeEthernet(b []byte) bool {
	next, rest := typed(b, 14, 12)
	if len(rest) == 0 {
		return false
	}
	switch next {
	case ipv4Header:
		return rest[0]>>4 == 4
	case ipv6Header, grhHeader:
		return rest[0]>>4 == 6
	default:
		return next == vlanHeader || next == providerHeader || next == oldQinQHeader
	}
}

// hasERSPAN2Header spots type II from a switch that leaves out the sequence number.
func hasERSPAN2Header(b []byte) bool {
	return len(b) > 8 && b[0]>>4 == 1 && !looksLikeEthernet(b) && looksLikeEthernet(b[8:])
}

func (p *peeler) erspan(b []byte, hasHeader bool) (header, []byte) {
	const frameEthernet, frameIP, subheaderSize = 0, 2, 8
	switch {
	case !hasHeader:
		p.enter("erspan1")
		return ethernetHeader, b
	case len(b) < 12:
		return cutShort, nil
	case b[0]>>4 == 1:
		p.enter("erspan2")
		return ethernetHeader, b[8:]
	case b[0]>>4 != 2:
		return unknownTunnel, nil
	}
	p.enter("erspan3")
	size := 12 + int(b[11]&1)*subheaderSize
	switch kind := b[10] >> 2 & 0x1F; {
	case len(b) < size:
		return cutShort, nil
	case kind == frameEthernet:
		return ethernetHeader, b[size:]
	case kind == frameIP:
		return rawIP(b[size:])
	default:
		return unknownTunnel, nil
	}
}

func (p *peeler) vxlan(b []byte) (header, []byte) {
	p.enter("vxlan")
	return skip(ethernetHeader, b, 8)
}

// nextProtocol reads the numbers that VXLAN-GPE and NSH share. Zero is plain VXLAN's.
func nextProtocol(n byte) header {
	known := [...]header{ethernetHeader, ipv4Header, ipv6Header, ethernetHeader, nshHeader, mplsHeader}
	if int(n) >= len(known) {
		return unknownTunnel
	}
	return known[n]
}

func (p *peeler) vxlanGPE(b []byte) (header, []byte) {
	if len(b) < 8 {
		return cutShort, nil
	}
	p.enter("vxlan-gpe")
	return nextProtocol(b[3]), b[8:]
}

func (p *peeler) nsh(b []byte) (header, []byte) {
	if len(b) < 8 {
		return cutShort, nil
	}
	p.enter("nsh")
	return skip(nextProtocol(b[3]), b, int(b[1]&0x3F)*4)
}

func (p *peeler) geneve(b []byte) (header, []byte) {
	if len(b) < 8 {
		return cutShort, nil
	}
	p.enter("geneve")
	return typed(b, 8+int(b[0]&0x3F)*4, 2)
}

// mpls guesses what follows the labels, since nothing says.
func (p *peeler) mpls(b []byte) (header, []byte) {
	for bottom := false; !bottom; b = b[4:] {
		if len(b) < 8 {
			return cutShort, nil
		}
		bottom = b[2]&1 != 0
	}
	p.enter("mpls")
	switch version := b[0] >> 4; {
	case version == 0 && looksLikeEthernet(b[4:]): // a pseudowire's control word
		return ethernetHeader, b[4:]
	case version == 4 || version == 6:
		return rawIP(b)
	default:
		return ethernetHeader, b
	}
}

func ppp(b []byte) (header, []byte) {
	const carriesIPv4, carriesIPv6 = 0x21, 0x57
	// The address, the control field and the protocol's first byte may each be left out.
	b = bytes.TrimPrefix(bytes.TrimPrefix(b, []byte{0xFF, 0x03}), []byte{0})
	if len(b) == 0 || b[0] != carriesIPv4 && b[0] != carriesIPv6 {
		return unknownTunnel, nil
	}
	return rawIP(b[1:])
}

// wirelessData unwraps an 802.11 data frame in the clear, as Aruba's controllers send them.
func wirelessData(b []byte) (header, []byte) {
	const typeMask, data, qos, fourAddresses, htControl = 0x0F, 0x08, 0x80, 0x03, 0x80
	size := 24
	if len(b) < size || b[0]&typeMask != data {
		return unknownTunnel, nil
	}
	if b[1]&fourAddresses == fourAddresses {
		size += 6
	}
	if b[0]&qos != 0 {
		size += 2
		if b[1]&htControl != 0 {
			size += 4
		}
	}
	if len(b) < size || !bytes.HasPrefix(b[size:], []byte{0xAA, 0xAA, 0x03, 0, 0}) { // LLC and SNAP
		return unknownTunnel, nil
	}
	return typed(b[size:], 8, 6)
}
