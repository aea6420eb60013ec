package nic

import (
	"encoding/binary"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
)

// longestRun keeps the packets in the first-level cache between their ICRC and their copy.
const longestRun = 24 << 10

func (n *NIC) receiveTrain(f *link.Frame, payload []byte) {
	a := &n.arrival
	n.counters.RxTrains++
	a.train, a.idsChecked = frame.Train{Payload: payload, Stride: f.Stride, FirstID: a.network.ID()}, a.idsHidden
	dropped := drop.None
	for index := 0; index*f.Stride < len(payload); index += a.packet.Count {
		packet := a.train.Cut(a.network, index, index+1)
		a.index = index
		var following []byte
		if dropped == drop.None && !a.marked { // or the packet's fate is likely that of the rest
			following = payload[index*f.Stride+len(packet):]
		}
		dropped = n.receivePacket(packet, following)
		n.Engine.Counters.Add(dropped)
		for i := 0; n.tap != nil && i < a.packet.Count; i++ {
			a.checkIDs() // a packet may have been dropped before its ICRC was looked at
			shown := a.train.Cut(a.network, index+i, index+i+1)
			n.show(link.Sighting{Header: a.headers, Payload: shown, Stride: f.Stride, Tag: f.Tag}, dropped)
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
	if a.trusted {
		for count = 1; len(following) >= size; count++ {
			if !p.RepeatsWithPSN(following, p.PSN().Add(uint32(count))) || !a.sharesLoan(following[:size], count) {
				break
			}
			following = following[size:]
		}
		return count
	}
	begun, firstID, firstPSN, ids := icrc.Begin(a.network, p.Header), a.network.ID(), p.PSN(), a.network.IDMask()
	for count = 1; len(following) >= size && count*size < longestRun; count++ {
		id, psn := firstID+a.train.IDOffset(count), firstPSN.Add(uint32(count))
		if !p.RepeatsWithPSN(following, psn) {
			break
		}
		crc := begun.Vary((id^firstID)&ids, uint32(psn^firstPSN)).Update(following[bth.Size:][:mtu])
		if crc.Sum() != binary.LittleEndian.Uint32(following[bth.Size+mtu:]) {
			break
		}
		following = following[size:]
	}
	return count
}

// checkIDs finds out whether the train's IP ID is fixed, and corrects that of the packet in hand if so.
func (a *arrival) checkIDs() {
	if a.idsChecked {
		return
	}
	a.idsChecked = true
	a.train.DetectFixedID(a.network)
	if a.train.FixedID {
		a.network.Stamp(a.network.PayloadLength(), a.train.FirstID)
	}
}
