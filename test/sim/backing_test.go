package sim

import (
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/testenv"
)

const (
	readAhead = 2048
	// longestStall is far below the shortest ACK time-out in use.
	longestStall                  = 100 * time.Microsecond
	maxReadStalls, maxWriteStalls = 6, 6
)

// backing is a host's memory as a region that is not mapped. It is as lazy as mr.Backing allows.
type backing struct {
	world  *world
	host   *host
	memory []byte

	gathered   []byte
	gatheredAt uint64
	ahead      []byte
	aheadAt    uint64
	aheadOf    mr.MessageName
}

// stall is a while in which a host's backings are not ready.
type stall struct {
	left  int
	until clock.Instant
}

// register makes a region of a host's memory, mapped or not.
func (w *world) register(h *host, memory []byte, start uint64, access mr.Access) mr.Key {
	if !w.unmapped || w.oneIn(4) {
		return testenv.Must(h.pd.RegisterAt(memory, start, access)).Key
	}
	return testenv.Must(h.pd.RegisterBacking(&backing{world: w, host: h, memory: memory}, start, uint64(len(memory)), access)).Key
}

// stalls may begin a stall, and reports whether one is under way.
func (w *world) stalls(s *stall) bool {
	if s.left > 0 && w.now >= s.until && w.oneIn(8) {
		s.left, s.until = s.left-1, w.now.Add(1+w.upTo(longestStall))
	}
	return w.now < s.until
}

// refusesArrival reports whether the packet in hand finds its memory not ready.
func (b *backing) refusesArrival() bool {
	w, h := b.world, b.host
	if !w.stalls(&h.writeStall) {
		return false
	}
	w.tally["backing: not ready for an arrival"]++
	w.trace("host %d is not ready for an arrival", h.index)
	h.refusedArrival = true
	return true
}

func (b *backing) Read(scratch []byte, offset uint64, of mr.Message) ([]byte, error) {
	w, h := b.world, b.host
	if uint64(of.Offset)+uint64(len(scratch)) > uint64(of.Length) {
		w.problem("host %d reads %d bytes for %+v", h.index, len(scratch), of)
	}
	if forAtomic := of.Name.QPN == 0; forAtomic {
		if b.refusesArrival() {
			return nil, mr.ErrNotReady
		}
		return scratch[:copy(scratch, b.memory[offset:])], nil
	}
	if w.stalls(&h.readStall) {
		w.trace("host %d is not ready to send %+v", h.index, of)
		h.parked = append(h.parked, h.flowFrom(of.Name.QPN))
		return nil, mr.ErrNotReady
	}
	if of.Name == b.aheadOf && offset >= b.aheadAt && offset+uint64(len(scratch)) <= b.aheadAt+uint64(len(b.ahead)) {
		w.tally["backing: read ahead"]++
	} else {
		rest := b.memory[offset:]
		size := max(len(scratch), min(int(of.Length-of.Offset), len(rest), readAhead))
		b.ahead, b.aheadAt, b.aheadOf = append(b.ahead[:0], rest[:size]...), offset, of.Name
	}
	return b.ahead[offset-b.aheadAt:][:len(scratch)], nil
}

func (b *backing) Write(src []byte, offset uint64, endsMessage bool) error {
	if b.refusesArrival() {
		return mr.ErrNotReady
	}
	if len(b.gathered) > 0 && offset == b.gatheredAt+uint64(len(b.gathered)) {
		b.world.tally["backing: gathered"]++
	} else {
		testenv.Check(b.Flush())
		b.gatheredAt = offset
	}
	b.gathered = append(b.gathered, src...)
	b.host.gathered += len(src)
	if endsMessage {
		return b.Flush()
	}
	return nil
}

func (b *backing) Flush() error {
	b.host.gathered -= copy(b.memory[b.gatheredAt:], b.gathered)
	b.gathered = b.gathered[:0]
	return nil
}

// ringParked rings for just those queue pairs that a stall has parked, once it is over.
func (w *world) ringParked(h *host) {
	if w.now < h.readStall.until {
		return
	}
	for _, f := range h.parked {
		w.tally["backing: parked until a doorbell"]++
		f.qp.Ring()
	}
	h.parked = h.parked[:0]
}
