package link

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
)

// mostSegments is how many packets every kernel takes in one UDP message.
const mostSegments = 64

// The socket has the engine's default marks. With no control messages for them, the rest fits on the kernel's stack.
const usualClass, usualHops = frame.ECT0, 64

// envelope is the address and the control messages of one datagram.
type envelope struct {
	name    [unix.SizeofSockaddrInet6]byte
	control [20]uint64 // words, for the alignment
}

func (e *envelope) controlBytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&e.control)), unsafe.Sizeof(e.control))
}

// udpSender gathers datagrams and sends them with one call.
type udpSender struct {
	sendQueue
	envelopes [sendBatch]envelope
}

func (s *udpSender) open(fd int) {
	s.sendQueue.open(fd, maxTrain)
	for i := range s.messages {
		s.messages[i].header.Name = &s.envelopes[i].name[0]
		s.messages[i].header.Control = &s.envelopes[i].controlBytes()[0]
	}
}

func (s *udpSender) Commit(size, _, stride int) {
	record := s.record(size)
	headers, payload, _ := frame.Parse(record[offloadHeaderSize:])
	if len(payload) == 0 {
		s.refused.Add(1)
		return
	}
	if stride == 0 || stride > len(payload) {
		stride = len(payload)
	}
	network, e, header := headers.Network(), &s.envelopes[s.queued], &s.messages[s.queued].header
	if id := network.ID(); id != 0 {
		renumber(frame.Train{Payload: payload, Stride: stride, FirstID: id})
	}
	header.Namelen = e.address(network)
	control := appendMarks(e.controlBytes()[:0], network)
	if stride < len(payload) {
		var value []byte
		control, value = appendControl(control, unix.IPPROTO_UDP, unix.UDP_SEGMENT, 2)
		binary.NativeEndian.PutUint16(value, uint16(stride))
	}
	header.SetControllen(len(control))
	s.enqueue(record, payload)
}

// renumber corrects the ICRCs of packets that will leave with IDs from zero, such as the rest of a train that a
// fault rule has cut. A damaged packet stays damaged.
func renumber(t frame.Train) {
	for index := range t.Count() {
		if packet := t.Packets(index, index+1); len(packet) >= bth.Size+bth.ICRCSize {
			icrc.FlipID(packet, (t.FirstID+uint16(index))^uint16(index))
		}
	}
}

// address writes the destination's sockaddr, and returns its length.
func (e *envelope) address(network frame.Network) uint32 {
	clear(e.name[:])
	binary.BigEndian.PutUint16(e.name[2:], network.DestinationPort())
	if network.IsIPv4() {
		binary.NativeEndian.PutUint16(e.name[:], unix.AF_INET)
		copy(e.name[4:8], network[frame.IPv4DestinationAt:])
		return unix.SizeofSockaddrInet4
	}
	binary.NativeEndian.PutUint16(e.name[:], unix.AF_INET6)
	copy(e.name[8:24], network[frame.IPv6DestinationAt:])
	return unix.SizeofSockaddrInet6
}

// appendMarks asks for the source address, the traffic class and the hop limit of the headers.
func appendMarks(control []byte, network frame.Network) []byte {
	var info []byte
	level, class, hops := int32(unix.IPPROTO_IP), int32(unix.IP_TOS), int32(unix.IP_TTL)
	if network.IsIPv4() {
		control, info = appendControl(control, level, unix.IP_PKTINFO, unix.SizeofInet4Pktinfo)
		copy(info[4:8], network[frame.IPv4SourceAt:])
	} else {
		level, class, hops = unix.IPPROTO_IPV6, unix.IPV6_TCLASS, unix.IPV6_HOPLIMIT
		control, info = appendControl(control, level, unix.IPV6_PKTINFO, unix.SizeofInet6Pktinfo)
		copy(info[:16], network[frame.IPv6SourceAt:])
	}
	if value := network.TrafficClass(); value != usualClass {
		control, info = appendControl(control, level, class, 4)
		binary.NativeEndian.PutUint32(info, uint32(value))
	}
	if value := network.HopLimit(); value != usualHops {
		control, info = appendControl(control, level, hops, 4)
		binary.NativeEndian.PutUint32(info, uint32(value))
	}
	return control
}

// appendControl adds a control message within the slice's capacity, and returns its value, which is zero.
func appendControl(control []byte, level, kind int32, size int) (_, value []byte) {
	added := control[len(control):][:unix.CmsgSpace(size)]
	clear(added)
	header := (*unix.Cmsghdr)(unsafe.Pointer(&added[0]))
	header.Level, header.Type = level, kind
	header.SetLen(unix.CmsgLen(size))
	return control[:len(control)+len(added)], added[unix.CmsgLen(0):][:size]
}
