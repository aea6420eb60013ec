package fault

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
)

type failer interface {
	Helper()
	Fatalf(format string, arguments ...any)
}

// shape is the headers of a test's packets. Their PSNs, which are also their IP IDs, count up from zero.
type shape struct{ ipv6, tagged bool }

func (s shape) addresses() (source, destination netip.Addr) {
	if s.ipv6 {
		return netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8::2")
	}
	return netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
}

func (s shape) ipAt() int {
	if s.tagged {
		return frame.EthernetSize + frame.TagSize
	}
	return frame.EthernetSize
}

func (s shape) headerSize() int {
	if s.ipv6 {
		return s.ipAt() + frame.IPv6Size + frame.UDPSize
	}
	return s.ipAt() + frame.IPv4Size + frame.UDPSize
}

// frame has gopacket put headers before a UDP payload.
func (s shape) frame(id int, ecn uint8, payload []byte) []byte {
	source, destination := s.addresses()
	ethernet := &layers.Ethernet{SrcMAC: make([]byte, 6), DstMAC: make([]byte, 6)}
	stack, next := []gopacket.SerializableLayer{ethernet}, &ethernet.EthernetType
	if s.tagged {
		tag := &layers.Dot1Q{VLANIdentifier: 7}
		*next = layers.EthernetTypeDot1Q
		stack, next = append(stack, tag), &tag.Type
	}
	var ip gopacket.SerializableLayer = &layers.IPv4{
		Version: 4, TOS: 0x20 | ecn, Id: uint16(id), Flags: layers.IPv4DontFragment, TTL: 64,
		Protocol: layers.IPProtocolUDP, SrcIP: source.AsSlice(), DstIP: destination.AsSlice(),
	}
	if *next = layers.EthernetTypeIPv4; s.ipv6 {
		*next, ip = layers.EthernetTypeIPv6, &layers.IPv6{
			Version: 6, TrafficClass: 0x20 | ecn, HopLimit: 64, NextHeader: layers.IPProtocolUDP,
			SrcIP: source.AsSlice(), DstIP: destination.AsSlice(),
		}
	}
	udp := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, 0xC000<<16|bth.Port), uint32(frame.UDPSize+len(payload))<<16)
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buffer, options, append(stack, ip, gopacket.Payload(append(udp, payload...)))...); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

const (
	testQP   = 17
	testSize = 48
)

// packet returns a UDP payload with the right ICRC.
func (s shape) packet(qp bth.QPN, psn, size int) []byte {
	fields := bth.Fields{Opcode: bth.WriteMiddle, DestQP: qp, PSN: bth.PSN(psn)}
	b := append(fields.Append(nil), bytes.Repeat([]byte{byte(psn)}, size-bth.Size)...)
	network, end := s.frame(psn, 0, b)[s.ipAt():s.headerSize()], size-bth.ICRCSize
	binary.LittleEndian.PutUint32(b[end:], icrc.Begin(network, b[:end]).Sum())
	return b
}

// arrival is a packet that has crossed.
type arrival struct {
	psn             int
	marked, damaged bool
}

// wire sends packets through a Link, one way, on a fake clock.
type wire struct {
	shape
	*Link
	t        failer
	from, to link.Link
	now      clock.Instant
	sent     [][]byte
	arrived  []arrival
	frames   int
}

func newWire(t failer, direction Direction, s shape) *wire {
	near, far := link.NewMemoryPair(0)
	w := &wire{shape: s, t: t}
	w.Link = Wrap(near, func() clock.Instant { return w.now })
	if w.from, w.to = w.Link, far; direction == In {
		w.from, w.to = far, w.Link
	}
	return w
}

func (w *wire) add(r Rule) {
	w.t.Helper()
	if _, err := w.Add(r); err != nil {
		w.t.Fatalf("%v", err)
	}
}

// send sends a train whose last packet is short.
func (w *wire) send(qp bth.QPN, count int) {
	first, payload := len(w.sent), []byte(nil)
	for i := range count {
		w.sent = append(w.sent, w.packet(qp, first+i, testSize-4*((i+1)/count)))
		payload = append(payload, w.sent[first+i]...)
	}
	frame := w.frame(first, 2, payload)
	room := w.from.Reserve(len(frame))
	for ; room == nil; room = w.from.Reserve(len(frame)) {
		w.pass(0)
	}
	w.from.Commit(copy(room, frame), w.headerSize(), testSize)
}

// pass lets time go by, and takes all that is due.
func (w *wire) pass(d time.Duration) {
	w.now = w.now.Add(d)
	for frames := make([]link.Frame, 5); ; {
		if w.from == link.Link(w.Link) {
			w.Receive(frames)
		}
		pending := w.from.Flush()
		n := w.to.Receive(frames)
		for _, frame := range frames[:n] {
			w.take(frame)
		}
		if n == 0 && !pending && w.Deadline() > w.now {
			return
		}
	}
}

// take demands the very headers that gopacket builds, and payloads that are as sent or fail their ICRC.
func (w *wire) take(frame link.Frame) {
	w.frames++
	payload := frame.Data[w.headerSize():]
	id := int(bth.Header(payload).PSN())
	marked := bytes.Equal(frame.Data, w.frame(id, 3, payload))
	if !marked && !bytes.Equal(frame.Data, w.frame(id, 2, payload)) {
		w.t.Fatalf("wrong headers on packet %d: %x", id, frame.Data[:w.headerSize()])
	}
	if frame.Stride == 0 {
		frame.Stride = len(payload)
	}
	for ; len(payload) > 0; id++ {
		packet := payload[:min(frame.Stride, len(payload))]
		payload = payload[len(packet):]
		damaged := !icrc.Holds(w.frame(id, 0, packet)[w.ipAt():w.headerSize()], packet)
		if len(packet) != len(w.sent[id]) || damaged == bytes.Equal(packet, w.sent[id]) {
			w.t.Fatalf("packet %d is %x, and was %x", id, packet, w.sent[id])
		}
		w.arrived = append(w.arrived, arrival{id, marked, damaged})
	}
}

func (w *wire) psns() (psns []int) {
	for _, a := range w.arrived {
		psns = append(psns, a.psn)
	}
	return psns
}
