package decode

var udpTunnels = map[uint16]func(*peeler, []byte) (header, []byte){
	4754: (*peeler).gre,
	4789: (*peeler).vxlan,
	4790: (*peeler).vxlanGPE,
	6081: (*peeler).geneve,
	6635: (*peeler).mpls,
	8472: (*peeler).vxlan, // Linux's default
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
	case vlanHeader, providerHeader, oldQinQHeader, vnTagHeader, eTagHeader, backboneHeader, ciscoMetadata, aristaHeader:
		return true
	default:
		return false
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
