package decode

import "bytes"

const (
	greChecksum, greRouting, greKey, greSequence = 0x8000, 0x4000, 0x2000, 0x1000
	greAcknowledgement                           = 0x0080

	greEoIP, grePPP, greWCCP, greMellanox header = 0x6400, 0x880B, 0x883E, 0x8949
	greOSI, greFrameRelay                 header = 0x00FE, 0x6559
	greA10, greA10WithAttributes          header = 0x8881, 0x88D2 // CDMA2000's byte streams
	greArubaFirst, greArubaLast           header = 0x8200, 0x8370

	mellanoxHeaderSize = 22
	lastAttribute      = 0x80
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
	return grePayload(protocol, b)
}

// grePayload finds the next header in what follows GRE's.
func grePayload(protocol header, b []byte) (header, []byte) {
	switch protocol {
	case ethernetHeader, ipv4Header, ipv6Header, mplsHeader, mplsMulticast, nshHeader, vlanHeader, grhHeader, erspanHeader, erspan3Header:
		return protocol, b
	case greOSI:
		return osi(b)
	case greFrameRelay:
		return frameRelay(b)
	case greA10, greA10WithAttributes:
		return stuffedHDLC(b)
	case greEoIP:
		return ethernetHeader, b
	case ciscoMetadata: // here its EtherType comes first
		return typed(b, 8, 0)
	case grePPP:
		return ppp(b)
	case greWCCP:
		if len(b) >= 4 && b[0]>>4 != 4 && b[0]>>4 != 6 { // version 2's redirect header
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
	flags, protocol := be.Uint16(b), header(be.Uint16(b[2:]))
	size = 4
	for _, field := range []uint16{greChecksum | greRouting, greKey, greSequence} {
		if flags&field != 0 {
			size += 4
		}
	}
	if flags&greAcknowledgement != 0 && (protocol == grePPP || protocol == greA10 || protocol == greA10WithAttributes) {
		size += 4
	}
	for more := flags&greRouting != 0; more; { // source route entries, up to an empty one
		if len(b) < size+4 {
			return 0, false
		}
		more = be.Uint16(b[size:]) != 0 || b[size+3] != 0
		size += 4 + int(b[size+3])
	}
	for more := protocol == greA10WithAttributes; more; {
		if len(b) < size+2 {
			return 0, false
		}
		more = b[size]&lastAttribute == 0
		size += 2 + int(b[size+1])
	}
	return size, len(b) >= size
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
	if len(b) < size || !bytes.HasPrefix(b[size:], []byte{0xAA, 0xAA, 0x03}) { // LLC
		return unknownTunnel, nil
	}
	return snap(b[size+3:])
}
