// Package wire_test holds one stepped device to the protocol. Its peer is a script on a fake clock, which
// builds and checks frames with none of the engine's code.
package wire_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"slices"
	"strings"
)

// The RC opcodes. UC and UD add their transport's bits.
const (
	sendFirst = iota
	sendMiddle
	sendLast
	sendLastImm
	sendOnly
	sendOnlyImm
	writeFirst
	writeMiddle
	writeLast
	writeLastImm
	writeOnly
	writeOnlyImm
	readRequest
	readFirst
	readMiddle
	readLast
	readOnly
	acknowledge
	atomicAck
	compareSwap
	fetchAdd

	sendLastInvalidate = 0x16
	sendOnlyInvalidate = 0x17
	flush              = 0x1C
	atomicWrite        = 0x1D

	uc  = 0x20
	ud  = 0x60
	cnp = 0x81
)

// The syndromes.
const (
	ack            = 0x1F
	rnrNak         = 0x20
	nakSequence    = 0x60
	nakInvalid     = 0x61
	nakAccess      = 0x62
	nakOperational = 0x63
)

const psnMask = 1<<24 - 1

// ect0 in the type of service says that the sender reacts to congestion.
const ect0 = 2

// shape is what follows an opcode's BTH.
type shape struct {
	headers string
	payload payloadRule
}

type payloadRule int

const (
	noPayload payloadRule = iota
	fullPayload
	lastPayload
	onlyPayload
	wordPayload
	cnpPayload
)

func (r payloadRule) bounds(mtu int) (least, most int) {
	return [...]int{0, mtu, 1, 0, 8, 16}[r], [...]int{0, mtu, mtu, mtu, 8, 16}[r]
}

var shapes = func() map[byte]shape {
	s := map[byte]shape{
		sendFirst: {"", fullPayload}, sendMiddle: {"", fullPayload},
		sendLast: {"", lastPayload}, sendLastImm: {"ImmDt", lastPayload}, sendLastInvalidate: {"ImmDt", lastPayload},
		sendOnly: {"", onlyPayload}, sendOnlyImm: {"ImmDt", onlyPayload}, sendOnlyInvalidate: {"ImmDt", onlyPayload},
		writeFirst: {"RETH", fullPayload}, writeMiddle: {"", fullPayload},
		writeLast: {"", lastPayload}, writeLastImm: {"ImmDt", lastPayload},
		writeOnly: {"RETH", onlyPayload}, writeOnlyImm: {"RETH ImmDt", onlyPayload},
		readRequest: {"RETH", noPayload}, readFirst: {"AETH", fullPayload}, readMiddle: {"", fullPayload},
		readLast: {"AETH", lastPayload}, readOnly: {"AETH", onlyPayload},
		acknowledge: {"AETH", noPayload}, atomicAck: {"AETH AtomicAckETH", noPayload},
		compareSwap: {"AtomicETH", noPayload}, fetchAdd: {"AtomicETH", noPayload},
		flush: {"FETH RETH", noPayload}, atomicWrite: {"RETH", wordPayload},
		ud | sendOnly: {"DETH", onlyPayload}, ud | sendOnlyImm: {"DETH ImmDt", onlyPayload},
		cnp: {"", cnpPayload},
	}
	for op := range byte(readRequest) {
		s[uc|op] = s[op]
	}
	return s
}()

// packet is everything from the BTH on. Each opcode uses the fields of its own headers.
type packet struct {
	op                           byte
	qpn, psn                     uint32
	pkey                         uint16
	version                      byte
	ask, solicited, migReq, becn bool

	addr, swap, compare, original uint64
	rkey, length, msn, imm, feth  uint32
	qkey, source                  uint32
	syndrome                      byte
	payload                       []byte

	envelope
}

// envelope is the Ethernet, IP and UDP headers.
type envelope struct {
	toMAC          [6]byte
	tagged         bool
	tag            uint16
	from, to       netip.Addr
	tos, ttl       byte
	id, sourcePort uint16
}

func (p packet) String() string {
	return fmt.Sprintf("{op %#02x psn %#x syndrome %#02x msn %d, %d bytes}", p.op, p.psn, p.syndrome, p.msn, len(p.payload))
}

func (p *packet) extensions() (fields []any) {
	for header := range strings.FieldsSeq(shapes[p.op].headers) {
		switch header {
		case "RETH":
			fields = append(fields, &p.addr, &p.rkey, &p.length)
		case "AETH":
			fields = append(fields, &p.msn)
		case "AtomicETH":
			fields = append(fields, &p.addr, &p.rkey, &p.swap, &p.compare)
		case "AtomicAckETH":
			fields = append(fields, &p.original)
		case "ImmDt":
			fields = append(fields, &p.imm)
		case "FETH":
			fields = append(fields, &p.feth)
		case "DETH":
			fields = append(fields, &p.qkey, &p.source)
		}
	}
	return fields
}

var be = binary.BigEndian

func bit(set bool, value byte) byte {
	if set {
		return value
	}
	return 0
}

// transport returns the packet from its BTH to its pad.
func (p packet) transport() []byte {
	pad := -len(p.payload) & 3
	b := []byte{p.op, bit(p.solicited, 0x80) | bit(p.migReq, 0x40) | byte(pad)<<4 | p.version}
	b = be.AppendUint32(be.AppendUint16(b, p.pkey), uint32(bit(p.becn, 0x40))<<24|p.qpn)
	b = be.AppendUint32(b, uint32(bit(p.ask, 0x80))<<24|p.psn&psnMask)
	p.msn |= uint32(p.syndrome) << 24
	for _, field := range p.extensions() {
		b, _ = binary.Append(b, be, field)
	}
	return append(append(b, p.payload...), make([]byte, pad)...)
}

func (p packet) frame() []byte { return p.wrap(p.transport()) }

// wrap puts the headers before transport bytes, and the ICRC after them.
func (e envelope) wrap(transport []byte) []byte {
	datagram := append(e.network(len(transport)+4), transport...)
	return binary.LittleEndian.AppendUint32(append(e.ethernet(), datagram...), icrcOf(datagram))
}

func (e envelope) ethernet() []byte {
	b := append(e.toMAC[:], 2, 0, 0, 0, 0, 1)
	if e.tagged {
		b = be.AppendUint16(append(b, 0x81, 0), e.tag)
	}
	if e.to.Is4() {
		return append(b, 0x08, 0)
	}
	return append(b, 0x86, 0xDD)
}

func (e envelope) network(udpPayload int) (b []byte) {
	udpLength := uint16(8 + udpPayload)
	if e.to.Is4() {
		b = be.AppendUint16(be.AppendUint16([]byte{0x45, e.tos}, 20+udpLength), e.id)
		b = slices.Concat(b, []byte{0x40, 0, e.ttl, 17, 0, 0}, e.from.AsSlice(), e.to.AsSlice())
		be.PutUint16(b[10:], ipChecksum(b))
	} else {
		b = be.AppendUint16(be.AppendUint32(nil, 6<<28|uint32(e.tos)<<20), udpLength)
		b = slices.Concat(b, []byte{17, e.ttl}, e.from.AsSlice(), e.to.AsSlice())
	}
	return append(be.AppendUint16(be.AppendUint16(be.AppendUint16(b, e.sourcePort), 4791), udpLength), 0, 0)
}

func ipChecksum(header []byte) uint16 {
	var sum uint32
	for i := 0; i < 20; i += 2 {
		sum += uint32(be.Uint16(header[i:]))
	}
	for sum > 0xFFFF {
		sum = sum&0xFFFF + sum>>16
	}
	return ^uint16(sum)
}

// icrcOf takes a datagram from its IP header to its pad.
func icrcOf(datagram []byte) uint32 {
	b := append(bytes.Repeat([]byte{0xFF}, 8), datagram...)
	ip, masked := b[8:], []int{1, 8, 10, 11, 26, 27, 32}
	if ip[0]>>4 == 6 {
		ip[0], masked = ip[0]|0x0F, []int{1, 2, 3, 7, 46, 47, 52}
	}
	for _, i := range masked {
		if i < len(ip) {
			ip[i] = 0xFF
		}
	}
	return crc32.ChecksumIEEE(b)
}

// parse reads a frame, and refuses all that a sender must not do at the path MTU.
func parse(frame []byte, mtu int) (p packet, err error) {
	p.toMAC = [6]byte(frame)
	ip := frame[14:]
	if p.tagged = be.Uint16(frame[12:]) == 0x8100; p.tagged {
		p.tag, ip = be.Uint16(ip), ip[4:]
	}
	udp := ip[20:]
	if ip[0]>>4 == 4 {
		p.tos, p.id, p.ttl = ip[1], be.Uint16(ip[4:]), ip[8]
		p.from, p.to = netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:]))
	} else {
		p.tos, p.ttl, udp = byte(be.Uint16(ip)>>4), ip[7], ip[40:]
		p.from, p.to = netip.AddrFrom16([16]byte(ip[8:])), netip.AddrFrom16([16]byte(ip[24:]))
	}
	p.sourcePort = be.Uint16(udp)

	b := udp[8 : len(udp)-4]
	p.op, p.solicited, p.migReq, p.pkey = b[0], b[1]&0x80 != 0, b[1]&0x40 != 0, be.Uint16(b[2:])
	p.becn, p.qpn, p.ask, p.psn = b[4]&0x40 != 0, be.Uint32(b[4:])&psnMask, b[8]&0x80 != 0, be.Uint32(b[8:])&psnMask
	rest := b[12 : len(b)-int(b[1]>>4&3)]
	for _, field := range p.extensions() {
		n, err := binary.Decode(rest, be, field)
		if err != nil {
			return p, err
		}
		rest = rest[n:]
	}
	p.syndrome, p.msn, p.payload = byte(p.msn>>24), p.msn&psnMask, rest

	s, known := shapes[p.op]
	least, most := s.payload.bounds(mtu)
	switch {
	case !known:
		return p, errors.New("unknown opcode")
	case len(rest) < least || len(rest) > most:
		return p, errors.New("the payload does not suit the opcode")
	// Building it again checks every length, checksum, pad and reserved bit, DF and the ICRC.
	case !bytes.Equal(p.frame()[12:], frame[12:]):
		return p, fmt.Errorf("the frame is\n%x, want\n%x", frame[12:], p.frame()[12:])
	}
	return p, nil
}
