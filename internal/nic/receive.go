package nic

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
)

// arrival is the frame and the packet in hand.
type arrival struct {
	source      netip.Addr
	destination netip.Addr
	ethernet    []byte // from the start of the frame
	network     []byte // the IP and UDP headers
	vlan        uint16
	marked      bool
	looped      bool
	inTrain     bool
	train       arrivingTrain // if inTrain
	packet      bth.Packet
	reached     *Endpoint // the connected queue pair that the packet went to
}

func (n *NIC) receiveFrames(frames []link.Frame, looped bool) {
	n.arrival.looped = looped
	for i := range frames {
		frame := &frames[i]
		payload, dropped := n.unwrap(frame)
		switch n.arrival.inTrain = frame.Stride > 0 && frame.Stride < len(payload); {
		case n.tap != nil:
			n.receiveTapped(frame, payload, dropped)
		case dropped != nil:
			*dropped++
		case n.arrival.inTrain:
			n.receiveTrain(payload, frame.Stride)
		default:
			n.receivePacket(payload)
		}
	}
}

// unwrap checks a frame down to its UDP payload. For a frame to drop it returns the counter of the reason.
func (n *NIC) unwrap(frame *link.Frame) (payload []byte, dropped *uint64) {
	be, a, c := binary.BigEndian, &n.arrival, &n.counters
	b := frame.Data
	if len(b) < ethernetSize+ipv4Size+udpSize {
		return nil, &c.NotRoCE
	}
	etherType, tag := be.Uint16(b[12:]), frame.Tag
	if b = b[ethernetSize:]; etherType == etherTypeVLAN {
		tag, etherType, b = be.Uint16(b), be.Uint16(b[2:]), b[vlanSize:]
	}
	a.vlan = tag & vlanIDMask // VLAN 0 carries only a priority

	var udpAt, end int
	switch {
	case etherType == etherTypeIPv4 && b[9] == protocolUDP:
		if b[0] != 0x45 || fold(ipv4Sum(b)) != 0xFFFF {
			return nil, &c.BadIPHeader
		}
		if be.Uint16(b[6:])&^dontFragment != 0 {
			return nil, &c.IPFragment
		}
		udpAt, end, a.marked = ipv4Size, int(be.Uint16(b[2:])), b[1]&ecnMask == ecnMarked
		a.source, a.destination = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
	case etherType == etherTypeIPv6 && b[6] == protocolUDP:
		if len(b) < ipv6Size || b[0]>>4 != 6 {
			return nil, &c.BadIPHeader
		}
		udpAt, end, a.marked = ipv6Size, ipv6Size+int(be.Uint16(b[4:])), b[1]>>4&ecnMask == ecnMarked
		a.source, a.destination = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
	default:
		return nil, &c.NotRoCE
	}
	switch {
	case end > len(b) || end < udpAt+udpSize:
		return nil, &c.BadIPHeader
	case be.Uint16(b[udpAt+2:]) != bth.Port:
		return nil, &c.NotRoCE
	case int(be.Uint16(b[udpAt+4:])) != end-udpAt:
		return nil, &c.BadUDPLength
	case !n.isOurs(a.destination) && n.groups[a.destination] == nil:
		return nil, &c.ForeignAddress
	}
	a.ethernet, a.network = frame.Data, b[:udpAt+udpSize]
	return b[udpAt+udpSize : end], nil
}

func (n *NIC) receivePacket(b []byte) {
	a, c := &n.arrival, &n.counters
	p := &a.packet
	c.RxPackets++
	c.RxBytes += uint64(len(b))
	if len(b) < bth.Size+bth.ICRCSize {
		c.ShortPacket++
		return
	}
	var e *Endpoint
	err := p.Parse(b)
	if err == nil {
		e = n.endpoint(p.DestQP())
		if e != nil && n.overrun.Overrun() {
			n.noteSender(e)
		}
		if e != nil && e.Discards(p) {
			return
		}
	}
	intact := a.icrcHolds(b)
	if !intact && a.inTrain && !a.train.idsChecked {
		a.checkIDs()
		intact = a.icrcHolds(b)
	}
	switch {
	// First, so that a damaged packet counts as that, whichever field was hit.
	case !intact:
		c.ICRCErrors++
	case err != nil:
		*c.malformed(err)++
	case !bth.InDefaultPartition(p.PKey()):
		c.WrongPKey++
	case a.destination != n.lastOurs:
		n.receiveMulticast()
	case e == nil:
		n.receiveUnclaimed()
	case e.Transport == bth.UD:
		n.receiveDatagram(e)
	default:
		n.receiveConnected(e)
	}
}

func (a *arrival) icrcHolds(packet []byte) bool {
	end := len(packet) - bth.ICRCSize
	return icrc.Begin(a.network, packet[:end]).Sum() == binary.LittleEndian.Uint32(packet[end:])
}

func (c *Counters) malformed(err error) *uint64 {
	switch {
	case errors.Is(err, bth.ErrVersion):
		return &c.BadVersion
	case errors.Is(err, bth.ErrOpcode):
		return &c.UnknownOpcode
	default:
		return &c.ShortPacket
	}
}

func (n *NIC) endpoint(number bth.QPN) *Endpoint {
	if e := n.lastEndpoint; e == nil || e.Number != number {
		n.lastEndpoint = n.endpoints[number]
	}
	return n.lastEndpoint
}

func (n *NIC) receiveConnected(e *Endpoint) {
	a, path := &n.arrival, e.path
	switch {
	case path == nil:
		n.Engine.Counters.WrongState++
		return
	case a.source != path.hop.Destination || a.destination != path.hop.Source || a.looped != path.hop.Local:
		n.counters.WrongPeer++
		return
	case a.packet.Opcode() == bth.CNP:
		n.takeCNP(e)
		return
	}
	path.mirror(a.vlan)
	if a.marked {
		n.noteMark(e)
	}
	if a.inTrain {
		path.peer.sawTrain()
	}
	a.reached = e
	e.Receive(&a.packet, nil, n.now)
	if a.packet.Traits.Any(bth.IsResponse|bth.IsRead) || e.cnpDue || e.OwesAck() && !e.acking ||
		e.OwesAnswers() || e.Failure() != nil {
		n.Review(e)
	}
}

func (n *NIC) receiveDatagram(e *Endpoint) {
	a := &n.arrival
	if a.packet.Opcode() == bth.CNP {
		n.takeCNP(e)
		return
	}
	if a.marked {
		n.noteDatagramMark(e)
	}
	if n.overrun.Overrun() {
		n.noteDatagramSender(e)
	}
	ip := a.network[:len(a.network)-udpSize]
	if a.inTrain && len(ip) == ipv4Size { // programs tell the IP versions apart by this checksum
		clear(ip[10:12])
		binary.BigEndian.PutUint16(ip[10:], ^fold(ipv4Sum(ip)))
	}
	e.Receive(&a.packet, ip, n.now)
}

func (n *NIC) receiveMulticast() {
	if n.arrival.packet.DestQP() != bth.MulticastQPN {
		n.counters.UnknownQP++
		return
	}
	for _, e := range n.groups[n.arrival.destination] {
		n.receiveDatagram(e)
	}
}
