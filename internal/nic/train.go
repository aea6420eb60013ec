package nic

import (
	"encoding/binary"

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

func (n *NIC) beginTrain(payload []byte, stride int) {
	n.counters.RxTrains++
	n.arrival.train = arrivingTrain{payload: payload, stride: stride, firstID: binary.BigEndian.Uint16(n.arrival.network[4:]), idStep: 1}
}

func (n *NIC) receiveTrain(payload []byte, stride int) {
	a := &n.arrival
	n.beginTrain(payload, stride)
	for index := 0; index*stride < len(payload); index++ {
		packet := a.cutPacket(index)
		a.reached = nil
		n.receivePacket(packet)
		if a.reached != nil && !a.marked {
			index += n.receiveRun(a.reached, payload[index*stride+len(packet):])
		}
	}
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
	t.idsChecked = true
	if len(a.network) != ipv4Size+udpSize {
		return
	}
	headers := [ipv4Size + udpSize]byte(a.network)
	binary.BigEndian.PutUint16(headers[4:], t.firstID)
	if link.HasFixedID(headers[:], t.payload, t.stride) {
		t.idStep = 0
		binary.BigEndian.PutUint16(a.network[4:], t.firstID)
	}
}
