package nic

import (
	"encoding/binary"
	"time"
	"unsafe"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/rdma"
)

// stallLimit is how long a link may stay full before its packets count as lost. The transport's own
// time-outs then end the work with an error, instead of waiting for ever.
const stallLimit = 100 * time.Millisecond

// framer builds packets in a link's own memory. Consecutive packets for one path join a train for as long
// as their sizes allow.
type framer struct {
	link     link.Link
	info     link.Info
	counters *rdma.Counters
	nextID   uint16
	// omitsICRC puts each packet's loan, or zero, in its ICRC field.
	omitsICRC bool
	loans     *mr.Loans // nil unless payloads may be lent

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

func (f *framer) attach(l link.Link, counters *rdma.Counters) {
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
	var crc icrc.State
	if !f.omitsICRC {
		p.network().Stamp(size, f.nextID)
		crc = icrc.Begin(p.network(), headers)
	}
	at := copy(packet, headers)
	if len(payload) == 1 && f.mayLend(headers, &payload[0]) {
		f.seal(packet, uint32(f.loans.Lend(packet[at:][:length], payload[0].Memory)))
		return nil
	}
	for i := range payload {
		f.keepReadOrder(headers)
		part := packet[at : at+int(payload[i].Length)]
		data, err := payload[i].Read(part, 0)
		if err != nil {
			return err
		}
		crc, at = f.place(crc, part, data), at+len(part)
	}
	if pad := packet[at : size-bth.ICRCSize]; len(pad) > 0 {
		clear(pad) // frames are reused
		crc = crc.Update(pad)
	}
	f.seal(packet, f.sum(crc))
	return nil
}

func (f *framer) sum(crc icrc.State) uint32 {
	if f.omitsICRC {
		return 0
	}
	return crc.Sum()
}

// place folds data into the ICRC while it copies it to part, unless a backing has put it there already.
func (f *framer) place(crc icrc.State, part, data []byte) icrc.State {
	switch {
	case f.omitsICRC:
		copy(part, data)
		return crc
	case unsafe.SliceData(part) == unsafe.SliceData(data):
		return crc.Update(part)
	}
	return crc.Copy(part, data)
}

func (f *framer) sendRun(p *Path, first bth.Header, payload *mr.Span, mtu int) (sent int) {
	size, network := bth.Size+mtu+bth.ICRCSize, p.network()
	network.Stamp(size, f.nextID)
	begun, firstID, firstPSN, ids := icrc.Begin(network, first), f.nextID, first.PSN(), network.IDMask()
	count, lends := int(payload.Length)/mtu, f.mayLend(first, payload)
	if !lends {
		f.keepReadOrder(first)
	}
	// The run's first packet could end a train of longer ones, such as a WRITE's First. Unless that saves a frame,
	// it is better with the rest: the kernel handles a single packet and a full train faster than two odd trains.
	if p == f.path && size < f.stride && count > 1 && count%f.capacity(p, size, p.peer.trainLimit) != 0 {
		f.close()
	}
	for ; sent < count; sent++ {
		if !f.fits(p, size) && !f.open(p, size, p.peer.trainLimit) {
			break
		}
		packet, psn := f.room[f.used:f.used+size], firstPSN.Add(uint32(sent))
		first.CopyWithPSN(packet, psn)
		part := packet[bth.Size:][:mtu]
		data, err := payload.Read(part, sent*mtu)
		if err != nil {
			break
		}
		if lends {
			f.seal(packet, uint32(f.loans.Lend(part, data)))
		} else {
			f.seal(packet, f.sum(f.place(begun.Vary((f.nextID^firstID)&ids, uint32(psn^firstPSN)), part, data)))
		}
	}
	return sent
}

func (f *framer) fits(p *Path, size int) bool {
	return p == f.path && size <= f.stride && f.used+size <= len(f.room)
}

// seal ends the packet that is next in the open frame.
func (f *framer) seal(packet []byte, icrcField uint32) {
	size := len(packet)
	binary.LittleEndian.PutUint32(packet[size-bth.ICRCSize:], icrcField)
	f.counters.TxPackets++
	f.counters.TxBytes += uint64(size)
	f.nextID++
	f.used += size
	f.packets++
	if f.packets == f.limit || size < f.stride {
		f.close()
	}
}

// capacity returns how many packets of a size a frame takes.
func (f *framer) capacity(p *Path, size, trainLimit int) int {
	if trainLimit <= 1 {
		return 1
	}
	return max(1, min(trainLimit, f.info.MaxTrainPackets, (f.info.MaxTrain-p.size)/size))
}

func (f *framer) open(p *Path, size, trainLimit int) bool {
	f.close()
	f.limit = f.capacity(p, size, trainLimit)
	f.room = f.link.Reserve(p.size + size*f.limit)
	if f.room == nil {
		return false
	}
	f.room = f.room[:p.size+size*f.limit]
	if f.info.KernelHeaders {
		f.nextID = 0
	}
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
	f.path = nil
	if p == nil || f.packets == 0 {
		return
	}
	copy(f.room, p.header[:p.size])
	stride := 0
	if f.packets > 1 {
		stride = f.stride
		f.counters.TxTrains++
	}
	frame.Network(f.room[p.ipAt:p.size]).Complete(f.used-p.size, f.firstID)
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
