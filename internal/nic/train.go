package nic

import (
	"encoding/binary"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
)

// arrivingTrain is the train in hand. Its IP IDs are taken to count up until a wrong ICRC casts doubt on that.
type arrivingTrain struct {
	payload    []byte
	stride     int
	firstID    uint16
	idStep     uint16 // one, or zero for a fixed ID
	idsChecked bool
}

// longestRun keeps the packets in the first-level cache between their ICRC and their copy.
const longestRun = 24 << 10

func (n *NIC) receiveTrain(frame *link.Frame, payload []byte) {
	a := &n.arrival
	n.counters.RxTrains++
	a.train = arrivingTrain{payload: payload, stride: frame.Stride, firstID: binary.BigEndian.Uint16(a.network[4:]), idStep: 1}
	dropped := drop.None
	for index := 0; index*frame.Stride < len(payload); index += a.packet.Count {
		packet := a.cutPacket(index)
		var following []byte
		if dropped == drop.None && !a.marked { // or the packet's fate is likely that of the rest
			following = payload[index*frame.Stride+len(packet):]
		}
		dropped = n.receivePacket(packet, following)
		n.Engine.Counters.Add(dropped)
		for i := 0; n.tap != nil && i < a.packet.Count; i++ {
			a.checkIDs() // a packet may have been dropped before its ICRC was looked at
			header := frame.Data[:cap(frame.Data)-cap(payload)]
			n.show(link.Sighting{Header: header, Payload: a.cutPacket(index + i), Stride: frame.Stride, Tag: frame.Tag}, dropped)
		}
	}
}

// runLength counts the packet in hand and those of its train that make a run with it and are intact.
func (a *arrival) runLength(following []byte) (count int) {
	p := &a.packet
	mtu := len(p.Payload)
	size := bth.Size + mtu + bth.ICRCSize
	if len(following) < size || len(p.Header) != bth.Size || p.Traits.Any(bth.Starts|bth.Ends) || p.AckReq() || p.Pad() != 0 {
		return 1
	}
	be := binary.BigEndian
	begun, firstID, firstPSN, ids := icrc.Begin(a.network, p.Header), be.Uint16(a.network[4:]), p.PSN(), idBits(a.network)
	reserved := be.Uint32(p.Header[psnAt:]) &^ uint32(bth.MaxPSN)
	for count = 1; len(following) >= size && count*size < longestRun; count, following = count+1, following[size:] {
		id, psn := firstID+a.train.idStep*uint16(count), firstPSN.Add(uint32(count))
		if [psnAt]byte(following) != [psnAt]byte(p.Header) || be.Uint32(following[psnAt:]) != reserved|uint32(psn) {
			break
		}
		crc := begun.Vary((id^firstID)&ids, uint32(psn^firstPSN)).Update(following[bth.Size:][:mtu])
		if crc.Sum() != binary.LittleEndian.Uint32(following[bth.Size+mtu:]) {
			break
		}
	}
	return count
}

// cutPacket returns a packet of the train, and rewrites the shared headers for it as segmentation would have.
func (a *arrival) cutPacket(index int) []byte {
	be, network, t := binary.BigEndian, a.network, &a.train
	packet := t.payload[index*t.stride:]
	packet = packet[:min(t.stride, len(packet))]
	be.PutUint16(network[len(network)-4:], uint16(udpSize+len(packet)))
	if len(network) == ipv4Size+udpSize {
		be.PutUint32(network[2:], uint32(len(network)+len(packet))<<16|uint32(t.firstID+t.idStep*uint16(index)))
	} else {
		be.PutUint16(network[4:], uint16(udpSize+len(packet)))
	}
	return packet
}

// checkIDs finds out whether the train's IP ID is fixed, and corrects that of the packet in hand if so.
func (a *arrival) checkIDs() {
	t := &a.train
	if t.idsChecked || len(a.network) != ipv4Size+udpSize {
		return
	}
	t.idsChecked = true
	headers := [ipv4Size + udpSize]byte(a.network)
	binary.BigEndian.PutUint16(headers[4:], t.firstID)
	if link.HasFixedID(headers[:], t.payload, t.stride) {
		t.idStep = 0
		binary.BigEndian.PutUint16(a.network[4:], t.firstID)
	}
}
