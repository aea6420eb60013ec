package nic

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/route"
)

// arrival is the frame and the packet in hand.
type arrival struct {
	source      netip.Addr
	destination netip.Addr
	ethernet    []byte // from the start of the frame
	network     []byte // the IP and UDP headers
	vlan        uint16
	marked      bool
	multicast   bool
	looped      bool
	inTrain     bool
	train       arrivingTrain // if inTrain
	packet      qp.Arrival
	reached     *Endpoint // the connected queue pair that the packet went to
}

func (a *arrival) wayBack() route.Hop {
	return route.Hop{
		Source: a.destination, Destination: a.source, VLAN: a.vlan, Local: a.looped,
		SourceMAC: route.MAC(a.ethernet), NextMAC: route.MAC(a.ethernet[len(route.MAC{}):]),
	}
}

func (n *NIC) receiveFrames(frames []link.Frame, looped bool) {
	a := &n.arrival
	a.looped = looped
	for i := range frames {
		frame := &frames[i]
		payload, dropped := n.unwrap(frame)
		a.inTrain = frame.Stride > 0 && frame.Stride < len(payload)
		if a.inTrain {
			n.receiveTrain(frame, payload)
			continue
		}
		if dropped == drop.None {
			dropped = n.receivePacket(payload, nil)
		}
		n.Engine.Counters.Add(dropped)
		if n.tap != nil {
			n.show(link.Sighting{Payload: frame.Data, Tag: frame.Tag}, dropped)
		}
	}
}

func (n *NIC) show(s link.Sighting, dropped drop.Reason) {
	s.Dropped = dropped.String()
	if n.arrival.looped {
		s.Way = link.Local
	}
	n.tap.See(s)
}

// unwrap checks a frame down to its UDP payload.
func (n *NIC) unwrap(frame *link.Frame) (payload []byte, dropped drop.Reason) {
	be, a := binary.BigEndian, &n.arrival
	b := frame.Data
	if len(b) < ethernetSize+ipv4Size+udpSize {
		return nil, drop.NotRoCE
	}
	etherType, tag := be.Uint16(b[12:]), frame.Tag
	b = b[ethernetSize:]
	if etherType == etherTypeVLAN {
		tag, etherType, b = be.Uint16(b), be.Uint16(b[2:]), b[vlanSize:]
	}
	a.vlan = tag & vlanIDMask // VLAN 0 carries only a priority

	var udpAt, end int
	switch {
	case etherType == etherTypeIPv4 && b[9] == protocolUDP:
		if b[0] != 0x45 || fold(ipv4Sum(b)) != 0xFFFF {
			return nil, drop.BadIPHeader
		}
		if be.Uint16(b[6:])&^dontFragment != 0 {
			return nil, drop.IPFragment
		}
		udpAt, end, a.marked = ipv4Size, int(be.Uint16(b[2:])), b[1]&ecnMask == ecnMarked
		a.source, a.destination = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
	case etherType == etherTypeIPv6 && b[6] == protocolUDP:
		if len(b) < ipv6Size || b[0]>>4 != 6 {
			return nil, drop.BadIPHeader
		}
		udpAt, end, a.marked = ipv6Size, ipv6Size+int(be.Uint16(b[4:])), b[1]>>4&ecnMask == ecnMarked
		a.source, a.destination = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
	default:
		return nil, drop.NotRoCE
	}
	switch {
	case end > len(b) || end < udpAt+udpSize:
		return nil, drop.BadIPHeader
	case be.Uint16(b[udpAt+2:]) != bth.Port:
		return nil, drop.NotRoCE
	case int(be.Uint16(b[udpAt+4:])) != end-udpAt:
		return nil, drop.BadUDPLength
	}
	a.multicast = !n.isOurs(a.destination)
	if a.multicast && n.groups[a.destination] == nil {
		return nil, drop.ForeignAddress
	}
	a.ethernet, a.network = frame.Data, b[:udpAt+udpSize]
	return b[udpAt+udpSize : end], drop.None
}

// receivePacket takes one packet, and perhaps a run of those that follow it in its train. The arrival says how many.
func (n *NIC) receivePacket(b, following []byte) drop.Reason {
	a := &n.arrival
	a.packet.Count, a.packet.Following = 1, following
	dropped := n.dispatch(b)
	n.counters.RxPackets += uint64(a.packet.Count)
	n.counters.RxBytes += uint64(a.packet.Count * len(b))
	return dropped
}

func (n *NIC) dispatch(b []byte) drop.Reason {
	a := &n.arrival
	p := &a.packet
	if len(b) < bth.Size+bth.ICRCSize {
		return drop.ShortPacket
	}
	var e *Endpoint
	err := p.Parse(b)
	if err == nil {
		e = n.endpoint(p.DestQP())
	}
	if e != nil && n.overrun.Overrun() {
		n.noteSender(e)
	}
	if e != nil && e.Discards(&p.Packet) {
		return drop.OutOfSequence
	}
	intact := a.icrcHolds(b)
	if !intact && a.inTrain && !a.train.idsChecked {
		a.checkIDs()
		intact = a.icrcHolds(b)
	}
	switch {
	// First, so that a damaged packet counts as that, whichever field was hit.
	case !intact:
		return drop.BadICRC
	case err != nil:
		return malformed(err)
	case !bth.InDefaultPartition(p.PKey()):
		return drop.WrongPKey
	case a.multicast:
		return n.receiveMulticast()
	case e == nil:
		return n.receiveUnclaimed()
	case e.Transport == bth.UD:
		return n.receiveDatagram(e)
	}
	return n.receiveConnected(e)
}

func (a *arrival) icrcHolds(packet []byte) bool {
	end := len(packet) - bth.ICRCSize
	return icrc.Begin(a.network, packet[:end]).Sum() == binary.LittleEndian.Uint32(packet[end:])
}

func malformed(err error) drop.Reason {
	switch {
	case errors.Is(err, bth.ErrVersion):
		return drop.BadVersion
	case errors.Is(err, bth.ErrOpcode):
		return drop.UnknownOpcode
	default:
		return drop.ShortPacket
	}
}

func (n *NIC) endpoint(number bth.QPN) *Endpoint {
	if e := n.lastEndpoint; e == nil || e.Number != number {
		n.lastEndpoint = n.endpoints[number]
	}
	return n.lastEndpoint
}

func (n *NIC) receiveConnected(e *Endpoint) drop.Reason {
	a, path := &n.arrival, e.path
	switch {
	case path == nil:
		return drop.WrongState
	case a.source != path.hop.Destination || a.destination != path.hop.Source || a.looped != path.hop.Local:
		return drop.WrongPeer
	case a.packet.Opcode() == bth.CNP:
		n.takeCNP(e)
		return drop.None
	}
	path.mirror(a.vlan)
	if a.marked {
		n.noteMark(e)
	}
	if a.inTrain {
		path.peer.sawTrain()
		a.packet.Count = a.runLength(a.packet.Following)
	}
	a.reached = e
	return n.deliver(e)
}

func (n *NIC) deliver(e *Endpoint) drop.Reason {
	wants, dropped := e.Receive(&n.arrival.packet, n.now)
	if wants != 0 {
		n.heed(e, wants)
	}
	return dropped
}

func (n *NIC) receiveDatagram(e *Endpoint) drop.Reason {
	a := &n.arrival
	if a.packet.Opcode() == bth.CNP {
		n.takeCNP(e)
		return drop.None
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
	a.packet.IPHeader = ip
	return n.deliver(e)
}

// receiveMulticast counts each member's drop, and returns the last.
func (n *NIC) receiveMulticast() (last drop.Reason) {
	if n.arrival.packet.DestQP() != bth.MulticastQPN {
		return drop.UnknownQP
	}
	for _, e := range n.groups[n.arrival.destination] {
		if dropped := n.receiveDatagram(e); dropped != drop.None {
			n.Engine.Counters.Add(last)
			last = dropped
		}
	}
	return last
}
