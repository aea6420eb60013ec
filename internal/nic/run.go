package nic

import (
	"encoding/binary"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/mr"
)

// psnAt is where a BTH has its last word: AckReq, reserved bits and the PSN.
const psnAt = 8

// idBits masks the changes of the IP ID that the ICRC sees: none in IPv6.
func idBits(network []byte) uint16 {
	if len(network) == ipv4Size+udpSize {
		return 0xFFFF
	}
	return 0
}

// SendRun implements qp.Wire for the endpoint being served.
func (w *wire) SendRun(first bth.Header, payload *mr.Span, mtu int) (sent int) {
	n := (*NIC)(w)
	p, f := n.serving.path, &n.wire
	if p == nil {
		return 0
	}
	if p.hop.Local {
		f = &n.loopback
	}
	sent = f.sendRun(p, first, payload, mtu)
	n.turnBytes += sent * (p.size + bth.Size + mtu + bth.ICRCSize)
	return sent
}

func (f *framer) sendRun(p *Path, first bth.Header, payload *mr.Span, mtu int) (sent int) {
	size, network := bth.Size+mtu+bth.ICRCSize, p.header[p.ipAt:p.size]
	p.stamp(p.header[:], size, f.nextID)
	begun, firstID, firstPSN, ids := icrc.Begin(network, first), f.nextID, first.PSN(), idBits(network)
	for count := int(payload.Length) / mtu; sent < count; sent++ {
		if !f.fits(p, size) && !f.open(p, size, p.peer.trainLimit) {
			break
		}
		packet, psn := f.room[f.used:f.used+size], firstPSN.Add(uint32(sent))
		*(*[psnAt]byte)(packet) = [psnAt]byte(first)
		binary.BigEndian.PutUint32(packet[psnAt:], uint32(psn))
		crc, part := begun.Vary((f.nextID^firstID)&ids, uint32(psn^firstPSN)), packet[bth.Size:][:mtu]
		if payload.Backing == nil {
			crc = crc.Copy(part, payload.Memory[sent*mtu:][:mtu])
		} else if got, _ := payload.Backing.ReadAt(part, int64(payload.Offset)+int64(sent*mtu)); got == mtu {
			crc = crc.Update(part)
		} else {
			break
		}
		f.seal(packet, crc)
	}
	return sent
}

// receiveRun takes the packets at the start of rest that continue the one in hand, which e has just had, and
// returns their number.
func (n *NIC) receiveRun(e *Endpoint, rest []byte) (taken int) {
	a := &n.arrival
	p := &a.packet
	mtu := len(p.Payload)
	size := bth.Size + mtu + bth.ICRCSize
	if len(p.Header) != bth.Size || p.Pad() != 0 || len(rest) < size {
		return 0
	}
	room := e.RoomAfter(p, len(rest)/size)
	if room == nil {
		return 0
	}
	be := binary.BigEndian
	begun, firstID, firstPSN, ids := icrc.Begin(a.network, p.Header), be.Uint16(a.network[4:]), p.PSN(), idBits(a.network)
	reserved := be.Uint32(p.Header[psnAt:]) &^ uint32(bth.MaxPSN)
	for ; len(room) >= mtu; room, rest, taken = room[mtu:], rest[size:], taken+1 {
		id, psn, payload := firstID+a.train.idStep*uint16(taken+1), firstPSN.Add(uint32(taken+1)), rest[bth.Size:][:mtu]
		if [psnAt]byte(rest) != [psnAt]byte(p.Header) || be.Uint32(rest[psnAt:]) != reserved|uint32(psn) ||
			begun.Vary((id^firstID)&ids, uint32(psn^firstPSN)).Update(payload).Sum() != binary.LittleEndian.Uint32(rest[bth.Size+mtu:]) {
			break
		}
		copy(room, payload)
	}
	if taken > 0 {
		n.counters.RxPackets += uint64(taken)
		n.counters.RxBytes += uint64(taken * size)
		e.Placed(p, taken, n.now)
		n.Review(e)
	}
	return taken
}
