package decode

import (
	"bytes"
	"slices"
)

// This file unwraps the framings of serial lines, which GRE can carry.

// pppProtocols has the EtherTypes of IP too, which some senders use.
var pppProtocols = map[uint16]header{
	0x0021: ipv4Header, 0x0057: ipv6Header, 0x0800: ipv4Header, 0x86DD: ipv6Header,
	0x0023: osiHeader, 0x0031: pppBridgingHeader, 0x0281: mplsHeader, 0x0283: mplsMulticast,
}

// ppp takes a frame in which the address, the control field and the protocol's first byte may each be left out.
func ppp(b []byte) (header, []byte) {
	b = bytes.TrimPrefix(b, []byte{0xFF, 0x03})
	if len(b) < 2 {
		return cutShort, nil
	}
	protocol, rest := be.Uint16(b), b[2:]
	if b[0]&1 != 0 {
		protocol, rest = uint16(b[0]), b[1:]
	}
	if next, known := pppProtocols[protocol]; known {
		return next, rest
	}
	return unknownTunnel, nil
}

func pppBridging(b []byte) (header, []byte) {
	const macEthernet = 1
	if len(b) >= 2 && b[1] != macEthernet {
		return unknownTunnel, nil
	}
	return skip(ethernetHeader, b, 2)
}

// stuffedHDLC unwraps the first PPP frame of a byte stream that may hold a packet. The FCS stays on its end.
func stuffedHDLC(b []byte) (header, []byte) {
	flag := []byte{0x7E}
	if _, rest, found := bytes.Cut(b, flag); found && len(rest) > 0 {
		b = rest // what came before ends an earlier packet's frame
	}
	for frame := range bytes.SplitSeq(b, flag) {
		if next, rest := ppp(unstuff(frame)); next != unknownTunnel && next != cutShort {
			return next, rest
		}
	}
	return unknownTunnel, nil
}

func unstuff(b []byte) []byte {
	const escape, flip = 0x7D, 0x20
	frame := make([]byte, 0, len(b))
	for i := 0; i < len(b); i++ {
		if b[i] != escape {
			frame = append(frame, b[i])
		} else if i++; i < len(b) {
			frame = append(frame, b[i]^flip)
		}
	}
	return frame
}

// ciscoFrameRelay takes what follows the address: an EtherType, or OSI's own number and a pad.
func ciscoFrameRelay(b []byte) (header, []byte) {
	const carriesOSI = 0xFEFE
	next, rest := typed(b, 2, 0)
	if next == carriesOSI {
		return skip(osiHeader, rest, 1)
	}
	return next, rest
}

// frameRelay reads both RFC 2427's encapsulation and Cisco's.
func frameRelay(b []byte) (header, []byte) {
	const unnumberedInformation, carriesSNAP = 0x03, 0x80
	addressEnd := slices.IndexFunc(b, func(octet byte) bool { return octet&1 != 0 })
	if addressEnd < 0 || len(b) < addressEnd+4 {
		return cutShort, nil
	}
	if b = b[addressEnd+1:]; b[0] != unnumberedInformation {
		return ciscoFrameRelay(b)
	}
	if b = bytes.TrimPrefix(b[1:], []byte{0}); b[0] == carriesSNAP { // after a pad
		return snap(b[1:])
	}
	return osi(b)
}

// osi reads a network layer protocol identifier.
func osi(b []byte) (header, []byte) {
	const carriesIPv4, carriesIPv6, carriesPPP = 0xCC, 0x8E, 0xCF
	switch {
	case len(b) == 0:
		return cutShort, nil
	case b[0] == carriesIPv4, b[0] == carriesIPv6:
		return rawIP(b[1:])
	case b[0] == carriesPPP:
		return ppp(b[1:])
	default:
		return unknownTunnel, nil
	}
}

func snap(b []byte) (header, []byte) {
	const etherTypes, bridgeTunnel, bridging = "\x00\x00\x00", "\x00\x00\xF8", "\x00\x80\xC2"
	const ethernetWithFCS, ethernetWithoutFCS = 1, 7
	protocol, rest := typed(b, 5, 3)
	switch organisation := string(b[:min(3, len(b))]); {
	case protocol == cutShort, organisation == etherTypes, organisation == bridgeTunnel:
		return protocol, rest
	case organisation == bridging && (protocol == ethernetWithFCS || protocol == ethernetWithoutFCS):
		return ethernetHeader, rest
	default:
		return unknownTunnel, nil
	}
}
