package decode

import (
	"bytes"
	"net/netip"
	"slices"
)

// ipPacket is as much of an IP header as leads to its payload.
type ipPacket struct {
	fragmentKey
	offset        int
	more, snapped bool
	payload       []byte
}

type fragmentKey struct {
	source, dest netip.Addr
	id           uint32
	protocol     byte
}

func parseIP(version header, b []byte) (ipPacket, bool) {
	if version == ipv6Header {
		return parseIPv6(b)
	}
	if len(b) < 20 {
		return ipPacket{}, false
	}
	size, fragment := int(b[0]&0xF)*4, be.Uint16(b[6:])
	p := ipPacket{
		fragmentKey: fragmentKey{ipAddress(b[12:16]), ipAddress(b[16:20]), uint32(be.Uint16(b[4:])), b[9]},
		offset:      int(fragment&0x1FFF) * 8, more: fragment&0x2000 != 0, payload: b,
	}
	p.limit(int(be.Uint16(b[2:])))
	if size < 20 || size > len(p.payload) {
		return ipPacket{}, false
	}
	p.payload = p.payload[size:]
	return p, true
}

func parseIPv6(b []byte) (ipPacket, bool) {
	const hopByHop, routing, fragment, destinationOptions = 0, 43, 44, 60
	if len(b) < 40 {
		return ipPacket{}, false
	}
	p := ipPacket{fragmentKey: fragmentKey{source: ipAddress(b[8:24]), dest: ipAddress(b[24:40]), protocol: b[6]}, payload: b[40:]}
	p.limit(int(be.Uint16(b[4:])))
	for !p.more && p.offset == 0 && slices.Contains([]byte{hopByHop, routing, fragment, destinationOptions}, p.protocol) {
		b, size := p.payload, 8
		if len(b) >= size && p.protocol != fragment {
			size += int(b[1]) * 8
		}
		if len(b) < size {
			return ipPacket{}, false
		}
		if p.protocol == fragment {
			p.offset, p.more, p.id = int(be.Uint16(b[2:])&^7), b[3]&1 != 0, be.Uint32(b[4:])
		}
		p.protocol, p.payload = b[0], b[size:]
	}
	return p, true
}

// limit drops a trailer, such as the FCS. Offloads leave the length zero.
func (p *ipPacket) limit(length int) {
	p.snapped = length > len(p.payload)
	if length > 0 && !p.snapped {
		p.payload = p.payload[:length]
	}
}

const maxPartials, maxFragments, maxDatagram = 64, 64, 1 << 16

// reassembler joins fragments, in any order. It keeps the latest few packets that lack some.
type reassembler struct{ partials []*partial }

type partial struct {
	key       fragmentKey
	fragments []ipPacket // by offset
	bytes     int
}

// add returns the payload that the fragment completes, or nil.
func (r *reassembler) add(p *ipPacket) []byte {
	if p.snapped {
		return nil
	}
	at := slices.IndexFunc(r.partials, func(other *partial) bool { return other.key == p.fragmentKey })
	if at < 0 {
		if len(r.partials) == maxPartials {
			r.partials = slices.Delete(r.partials, 0, 1)
		}
		at, r.partials = len(r.partials), append(r.partials, &partial{key: p.fragmentKey})
	}
	whole := r.partials[at].add(*p)
	if kept := r.partials[at]; whole != nil || kept.bytes > maxDatagram || len(kept.fragments) > maxFragments {
		r.partials = slices.Delete(r.partials, at, at+1)
	}
	return whole
}

func (p *partial) add(fragment ipPacket) []byte {
	at, repeated := slices.BinarySearchFunc(p.fragments, fragment.offset, func(f ipPacket, offset int) int { return f.offset - offset })
	if repeated {
		return nil
	}
	fragment.payload = bytes.Clone(fragment.payload)
	p.fragments, p.bytes = slices.Insert(p.fragments, at, fragment), p.bytes+len(fragment.payload)
	if p.fragments[len(p.fragments)-1].more {
		return nil
	}
	var whole []byte
	for _, f := range p.fragments {
		if f.offset != len(whole) {
			return nil
		}
		whole = append(whole, f.payload...)
	}
	return whole
}
