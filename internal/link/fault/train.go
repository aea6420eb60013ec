package fault

import (
	"encoding/binary"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link"
)

const (
	ethernetSize = 14
	vlanSize     = 4
	ipv4Size     = 20
	ipv6Size     = 40
	udpSize      = 8

	etherTypeIPv4 = 0x0800
	etherTypeIPv6 = 0x86DD
	etherTypeVLAN = 0x8100
	protocolUDP   = 17
	dontFragment  = 0x4000
	ecnMarked     = 3
)

var be = binary.BigEndian

// train is a frame taken apart. A single packet is a train of one.
type train struct {
	header  []byte // Ethernet, IP and UDP
	ipAt    int
	payload []byte
	stride  int
	tag     uint16
	fixedID bool
}

// parse reports false for a frame that is not sound UDP with room for a BTH and an ICRC. Rules leave
// those alone, for the NIC to count.
func (t *train) parse(frame link.Frame) bool {
	b := frame.Data
	if len(b) < ethernetSize+vlanSize+ipv4Size+udpSize {
		return false
	}
	t.ipAt = ethernetSize
	if be.Uint16(b[t.ipAt-2:]) == etherTypeVLAN {
		t.ipAt += vlanSize
	}
	var udpAt, end int
	switch ip, etherType := b[t.ipAt:], be.Uint16(b[t.ipAt-2:]); {
	case etherType == etherTypeIPv4 && ip[0] == 0x45 && ip[9] == protocolUDP &&
		be.Uint16(ip[6:])&^dontFragment == 0 && ipv4Checksum(ip) == 0:
		udpAt = t.ipAt + ipv4Size
		end = t.ipAt + int(be.Uint16(ip[2:]))
	case etherType == etherTypeIPv6 && ip[6] == protocolUDP:
		udpAt = t.ipAt + ipv6Size
		end = udpAt + int(be.Uint16(ip[4:]))
	default:
		return false
	}
	if end > len(b) || end < udpAt+udpSize || int(be.Uint16(b[udpAt+4:])) != end-udpAt {
		return false
	}
	t.header, t.payload, t.stride, t.tag = b[:udpAt+udpSize], b[udpAt+udpSize:end], frame.Stride, frame.Tag
	if t.stride <= 0 || t.stride > len(t.payload) {
		t.stride = len(t.payload)
	}
	if t.stride < bth.Size+bth.ICRCSize {
		return false
	}
	t.fixedID = link.HasFixedID(t.header[t.ipAt:], t.payload, t.stride)
	return true
}

// idOffset returns how far a packet's IPv4 ID is from the train's.
func (t *train) idOffset(index int) int {
	if t.fixedID {
		return 0
	}
	return index
}

func (t *train) isIPv4() bool { return len(t.header)-t.ipAt == ipv4Size+udpSize }

func (t *train) count() int { return (len(t.payload) + t.stride - 1) / t.stride }

// packets returns the UDP payloads from one index up to another.
func (t *train) packets(from, to int) []byte {
	return t.payload[from*t.stride : min(to*t.stride, len(t.payload))]
}

func (t *train) peer(direction Direction) netip.Addr {
	ip, which := t.header[t.ipAt:], 0
	if direction == Out {
		which = 1
	}
	if t.isIPv4() {
		return netip.AddrFrom4([4]byte(ip[12+4*which:]))
	}
	return netip.AddrFrom16([16]byte(ip[8+16*which:]))
}

// cut builds in room the frame that holds some of the packets, with the headers that segmentation would
// give them. It has no UDP checksum.
func (t *train) cut(room []byte, from, to int, marked bool) link.Frame {
	payload := t.packets(from, to)
	frame := link.Frame{Data: append(append(room[:0], t.header...), payload...), Tag: t.tag}
	if to-from > 1 {
		frame.Stride = t.stride
	}
	ip := frame.Data[t.ipAt:len(t.header)]
	be.PutUint32(ip[len(ip)-4:], uint32(udpSize+len(payload))<<16)
	if !t.isIPv4() {
		be.PutUint16(ip[4:], uint16(udpSize+len(payload)))
		if marked {
			ip[1] |= ecnMarked << 4
		}
		return frame
	}
	if marked {
		ip[1] |= ecnMarked
	}
	be.PutUint16(ip[2:], uint16(len(ip)+len(payload)))
	be.PutUint16(ip[4:], be.Uint16(ip[4:])+uint16(t.idOffset(from)))
	clear(ip[10:12])
	be.PutUint16(ip[10:], ipv4Checksum(ip))
	return frame
}

// ipv4Checksum is zero for a header whose checksum is right.
func ipv4Checksum(ip []byte) uint16 {
	var sum uint32
	for i := 0; i < ipv4Size; i += 2 {
		sum += uint32(be.Uint16(ip[i:]))
	}
	sum = sum&0xFFFF + sum>>16
	return ^uint16(sum + sum>>16)
}
