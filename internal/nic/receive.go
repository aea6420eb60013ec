package nic

import (
	"errors"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/route"
)

// arrival is the frame and the packet in hand.
type arrival struct {
	source      netip.Addr
	destination netip.Addr
	headers     frame.Headers
	network     frame.Network
	vlan        uint16
	marked      bool
	multicast   bool
	looped      bool
	trusted     bool // its sender omits ICRCs
	inTrain     bool
	train       frame.Train // if inTrain
	index       int         // in the train
	idsHidden   bool        // the link has only guessed the IPv4 ID
	idsChecked  bool        // until then the train's IP IDs are taken to count up
	packet      qp.Arrival
	loan        mr.Loan   // the packet's, if trusted
	reached     *Endpoint // the connected queue pair that the packet went to
}

func (a *arrival) wayBack() route.Hop {
	return route.Hop{
		Source: a.destination, Destination: a.source, VLAN: a.vlan, Local: a.looped,
		SourceMAC: a.headers.DestinationMAC(), NextMAC: a.headers.SourceMAC(),
	}
}

func (n *NIC) receiveFrames(frames []link.Frame, looped bool) {
	a := &n.arrival
	a.looped, a.trusted = looped, looped && n.loopIsPrivate()
	for i := range frames {
		f := &frames[i]
		payload, dropped := n.unwrap(f)
		a.inTrain = f.Stride > 0 && f.Stride < len(payload)
		if a.inTrain {
			n.receiveTrain(f, payload)
			continue
		}
		if dropped == drop.None {
			dropped = n.receivePacket(payload, nil)
		}
		n.Engine.Counters.Add(dropped)
		if n.tap != nil {
			n.show(link.Sighting{Payload: f.Data, Tag: f.Tag}, dropped)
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
func (n *NIC) unwrap(f *link.Frame) (payload []byte, dropped drop.Reason) {
	a := &n.arrival
	headers, payload, dropped := frame.Parse(f.Data)
	if headers == nil {
		return nil, dropped
	}
	network := headers.Network()
	if network.DestinationPort() != bth.Port {
		return nil, drop.NotRoCE
	}
	if dropped != drop.None {
		return nil, dropped
	}
	tag, tagged := headers.Tag()
	if !tagged {
		tag = f.Tag
	}
	a.vlan = tag & frame.VLANMask // VLAN 0 carries only a priority
	a.marked = network.ECN() == frame.CongestionExperienced
	a.source = network.Source()
	a.destination = network.Destination()
	a.multicast = !n.isOurs(a.destination)
	if a.multicast && n.groups[a.destination] == nil {
		return nil, drop.ForeignAddress
	}
	a.headers, a.network = headers, network
	a.idsHidden = n.wire.info.KernelHeaders && !a.looped && network.IsIPv4()
	return payload, drop.None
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
	p.Lent = nil
	if a.trusted {
		n.takeLoan(b)
	}
	if e != nil && n.overrun.Overrun() {
		n.noteSender(e)
	}
	// Even a packet that is discarded moves its sender's ID on.
	intact := a.trusted || a.idsHidden && n.recoverID(b, e)
	if e != nil && e.Discards(&p.Packet) {
		return drop.OutOfSequence
	}
	intact = intact || !a.idsHidden && icrc.Holds(a.network, b)
	if !intact && a.inTrain && !a.idsChecked {
		a.checkIDs()
		intact = icrc.Holds(a.network, b)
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
	if lastOfWrite := bth.IsWrite | bth.Ends; a.packet.Opcode().Traits()&lastOfWrite == lastOfWrite {
		e.bell.Doorbell.NoteWrite()
	}
	a.reached = e
	return n.deliver(e)
}

func (n *NIC) deliver(e *Endpoint) drop.Reason {
	wants, dropped := e.Receive(&n.arrival.packet, n.now)
	if wants&qp.WantsReview != 0 && !e.answered {
		e.answered, n.answered = true, append(n.answered, e)
	}
	if wants&^qp.WantsReview != 0 {
		n.heed(e, wants)
	}
	return dropped
}

// reviewAnswered follows a batch, in which a queue pair may have had many responses.
func (n *NIC) reviewAnswered() {
	for _, e := range n.answered {
		e.answered = false
		n.Review(e)
	}
	n.answered = n.answered[:0]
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
	if a.inTrain {
		a.network.SetChecksums() // programs tell the IP versions apart by the IPv4 checksum
	}
	a.packet.IPHeader = a.network.IP()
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
