package frame

import "net/netip"

// Fields feeds the encoder. The destination decides the IP version.
type Fields struct {
	DestinationMAC, SourceMAC   [6]byte
	Tag                         uint16 // zero for none
	Source, Destination         netip.Addr
	TrafficClass, HopLimit      uint8
	FlowLabel                   uint32 // 20 bits, IPv6 only
	SourcePort, DestinationPort uint16
}

// Encode writes the headers at the start of room. Their lengths and ID are zero: see Network.Complete.
func (f *Fields) Encode(room *[MaxHeaders]byte) Headers {
	b := append(append(room[:0], f.DestinationMAC[:]...), f.SourceMAC[:]...)
	if f.Tag != 0 {
		b = AppendTag(b, f.Tag)
	}
	source, destination := f.Source.As16(), f.Destination.As16()
	if f.Destination.Is4() {
		b = append(be.AppendUint16(b, etherTypeIPv4), PlainIPv4, f.TrafficClass, 0, 0, 0, 0)
		b = append(be.AppendUint16(b, dontFragment), f.HopLimit, protocolUDP, 0, 0)
		b = append(append(b, source[12:]...), destination[12:]...)
		ip := b[len(b)-IPv4Size:]
		be.PutUint16(ip[IPv4ChecksumAt:], ^ipv4Sum(ip))
	} else {
		b = be.AppendUint32(be.AppendUint16(b, etherTypeIPv6), 6<<28|uint32(f.TrafficClass)<<20|f.FlowLabel)
		b = append(append(append(b, 0, 0, protocolUDP, f.HopLimit), source[:]...), destination[:]...)
	}
	b = be.AppendUint16(be.AppendUint16(b, f.SourcePort), f.DestinationPort)
	return be.AppendUint32(b, 0)
}

// AppendTag encodes an 802.1Q tag after b.
func AppendTag(b []byte, tag uint16) []byte { return be.AppendUint32(b, etherTypeVLAN<<16|uint32(tag)) }
