package nic

import (
	"encoding/binary"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/qp"
)

// stallLimit is how long a link may stay full before its packets count as lost. The transport's own
// time-outs then end the work with an error, instead of waiting for ever.
const stallLimit = 100 * time.Millisecond

// framer builds packets in a link's own memory. Consecutive packets for one path join a train for as long
// as their sizes allow.
type framer struct {
	link     link.Link
	info     link.Info
	counters *Counters
	nextID   uint16

	// The open frame.
	path    *Path
	room    []byte
	used    int
	stride  int
	packets int
	limit   int
	firstID uint16

	committed bool
	pending   bool // the link wants another Flush
	full      bool // the link refused a frame since the last flush
	fullSince clock.Instant
	stalled   bool
}

func (f *framer) attach(l link.Link, counters *Counters) {
	*f = framer{link: l, info: l.Info(), counters: counters, nextID: f.nextID, fullSince: clock.Never}
}

// send adds one packet. A new frame takes up to trainLimit of them.
func (f *framer) send(p *Path, trainLimit int, headers []byte, payload []mr.Span, length int) error {
	size := (len(headers)+length+3)&^3 + bth.ICRCSize
	if !f.fits(p, size) && !f.open(p, size, trainLimit) {
		return f.refuse()
	}
	packet := f.room[f.used : f.used+size]

	// The ICRC covers the headers that this packet will have once a train is cut up.
	p.stamp(p.header[:], size, f.nextID)
	at := copy(packet, headers)
	crc := icrc.Begin(p.header[p.ipAt:p.size], headers)
	for i := range payload {
		span := &payload[i]
		part := packet[at : at+int(span.Length)]
		if at += len(part); span.Backing == nil {
			crc = crc.Copy(part, span.Memory)
			continue
		}
		if err := span.Read(part); err != nil {
			return err
		}
		crc = crc.Update(part)
	}
	if pad := packet[at : size-bth.ICRCSize]; len(pad) > 0 {
		clear(pad) // frames are reused
		crc = crc.Update(pad)
	}
	f.seal(packet, crc)
	return nil
}

func (f *framer) fits(p *Path, size int) bool {
	return p == f.path && size <= f.stride && f.used+size <= len(f.room)
}

// seal ends the packet that is next in the open frame.
func (f *framer) seal(packet []byte, crc icrc.State) {
	size := len(packet)
	binary.LittleEndian.PutUint32(packet[size-bth.ICRCSize:], crc.Sum())
	f.counters.TxPackets++
	f.counters.TxBytes += uint64(size)
	f.nextID++
	f.used += size
	if f.packets++; f.packets == f.limit || size < f.stride {
		f.close()
	}
}

func (f *framer) open(p *Path, size, trainLimit int) bool {
	f.close()
	f.limit = 1
	if trainLimit > 1 {
		f.limit = max(1, min(trainLimit, f.info.MaxTrainPackets, (f.info.MaxTrain-p.size)/size))
	}
	if f.room = f.link.Reserve(p.size + size*f.limit); f.room == nil {
		return false
	}
	f.room = f.room[:p.size+size*f.limit]
	f.path, f.used, f.stride, f.packets, f.firstID = p, p.size, size, 0, f.nextID
	return true
}

func (f *framer) refuse() error {
	f.full = true
	if f.stalled {
		f.counters.TxStalled++
		return nil
	}
	return qp.ErrWireFull
}

func (f *framer) close() {
	p := f.path
	if f.path = nil; p == nil || f.packets == 0 {
		return
	}
	copy(f.room, p.header[:p.size])
	stride := 0
	if f.packets > 1 {
		stride = f.stride
		f.counters.TxTrains++
	}
	p.stamp(f.room, f.used-p.size, f.firstID)
	f.link.Commit(f.used, p.size, stride)
	f.committed = true
}

// flush reports whether it handed over any frames, or must run again.
func (f *framer) flush(now clock.Instant) bool {
	f.close()
	busy := f.committed || f.pending || f.full
	if !busy {
		return false
	}
	f.pending = f.link.Flush()
	switch {
	case f.committed:
		f.fullSince, f.stalled = clock.Never, false
	case f.full:
		f.fullSince = min(f.fullSince, now)
		f.stalled = now.Sub(f.fullSince) > stallLimit
	}
	f.committed, f.full = false, false
	return true
}

// wire is the NIC as its queue pairs see it.
type wire NIC

// Send implements qp.Wire for the endpoint being served.
func (w *wire) Send(handle uint32, headers []byte, payload []mr.Span, length int) error {
	n := (*NIC)(w)
	e := n.serving
	p := e.path
	if p == nil {
		if p = n.handles[handle]; p == nil || p.domain != e.Domain {
			return qp.ErrNoHandle
		}
	}
	f := &n.wire
	if p.hop.Local {
		f = &n.loopback
	}
	if err := f.send(p, p.peer.trainLimit, headers, payload, length); err != nil {
		return err
	}
	n.turnBytes += p.size + len(headers) + length + bth.ICRCSize
	if e.path == nil && n.groups[p.hop.Destination] != nil {
		// Members on this NIC hear the group too. A full loop is loss, which UD allows.
		_ = n.loopback.send(p, 1, headers, payload, length)
	}
	return nil
}
