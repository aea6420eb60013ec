package model

import (
	"hash/crc32"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/afxdp"
)

const (
	pollBudget = 64
	// sendRing is the number of frames that the NIC holds for sending.
	sendRing = 256
	// fragmentList is what a driver that chains chunks keeps at the end of the first.
	fragmentList = 320
)

// zeroCopyQueue is a queue of the NIC, with its driver's state.
type zeroCopyQueue struct {
	cable    fifo[[]byte]
	posted   fifo[uint64]  // chunks that the NIC may write
	written  fifo[arrival] // for the next poll
	recycled []uint64      // back from the host's frames, and used before the fill ring

	inFlight fifo[departure]
	sent     fifo[uint64] // for the next poll

	scheduled bool // a poll is due
	// deciding is the moment between a poll's look at the rings and its setting of their flags.
	deciding, wantsChunks bool
	rebuilt               bool
}

type arrival struct {
	chunk              uint64
	length             int
	continues, forHost bool
}

type departure struct {
	unix.XDPDesc
	sum uint32
}

func (s *socket) start() { s.scheduled = s.driver().ZeroCopy }

func (s *socket) kick() {
	switch {
	case !s.port.world.config.BusyPoll:
		s.scheduled = true
	case !s.rebuilt:
		s.poll()
		s.publishFlags()
	}
}

func (s *socket) mayWrite() bool {
	return s.cable.len() > 0 && (s.posted.len() > 0 || !s.port.world.config.Lossless)
}

// writeBurst is many frames coming before the driver gets to poll.
func (s *socket) writeBurst() {
	for left := 1 << s.port.world.random.IntN(8); left > 0 && s.mayWrite(); left-- {
		s.writeFrame()
	}
}

// writeFrame is the NIC taking a frame from the cable.
func (s *socket) writeFrame() {
	whole := s.cable.pop()
	s.port.world.spare = append(s.port.world.spare, whole)
	chunks := (len(whole) + afxdp.ChunkRoom - 1) / afxdp.ChunkRoom
	if s.posted.len() < chunks || chunks > 1 && !s.multiBuffer {
		s.port.counts.Lost++
		return
	}
	for frame := whole; len(frame) > 0; {
		chunk := s.posted.pop()
		length := s.write(chunk, frame)
		frame = frame[length:]
		if len(frame) > 0 {
			clear(s.chunkAt(chunk)[afxdp.ChunkSize-fragmentList:])
		}
		s.written.push(arrival{chunk: chunk, length: length, continues: len(frame) > 0})
	}
	s.scheduled = true
}

// readFrame is the NIC sending a frame, long after the driver took its descriptor.
func (s *socket) readFrame() {
	d := s.inFlight.pop()
	frame := append(s.port.world.newFrame(), s.UMEM[d.Addr:][:d.Len]...)
	if crc32.ChecksumIEEE(frame) != d.sum {
		s.port.world.report(ErrSlotReused, "the frame at %#x", d.Addr)
	}
	s.port.peer.carry(frame)
	s.finish(d)
}

func (s *socket) finish(d departure) {
	if s.port.world.config.Fault != FreesSlotEarly {
		s.sent.push(d.Addr)
	}
	s.scheduled = true
}

func (s *socket) poll() {
	for s.sent.len() > 0 {
		s.complete(s.sent.pop())
	}
	s.pollSend()
	for range min(s.written.len(), pollBudget) {
		s.runProgram(s.written.pop())
	}
	s.refill()
	s.scheduled, s.deciding = s.written.len() > 0, true
}

func (s *socket) pollSend() {
	if !s.port.carrier {
		return
	}
	for range min(int(s.TX.Producer.Load()-s.taken), s.driver().SendBudget, sendRing-s.inFlight.len()) {
		part := s.takeDescriptor()
		s.inFlight.push(departure{part, crc32.ChecksumIEEE(s.UMEM[part.Addr:][:part.Len])})
		if s.port.world.config.Fault == FreesSlotEarly {
			s.complete(part.Addr)
		}
	}
	s.TX.Consumer.Store(s.taken)
}

func (s *socket) runProgram(a arrival) {
	if !a.forHost && !a.continues {
		s.port.steered[s.queue].Redirected++
	}
	if a.forHost || s.driver().RedirectsNowhere {
		s.recycle(a.chunk)
	} else {
		s.deliver(a.chunk, a.length, a.continues)
	}
}

func (s *socket) recycle(chunk uint64) {
	copy(s.chunkAt(chunk), poison)
	s.recycled = append(s.recycled, chunk)
}

func (s *socket) refill() {
	d := s.driver()
	empty := d.Ring - s.posted.len() - s.written.len()
	if empty < d.RefillAt {
		s.wantsChunks = false
		return
	}
	count := min(empty, len(s.recycled)+s.fillable())
	if d.RefillsWhole {
		count -= count % d.RefillAt
	}
	for range count {
		if last := len(s.recycled) - 1; last >= 0 {
			s.posted.push(s.recycled[last])
			s.recycled = s.recycled[:last]
		} else {
			s.posted.push(s.takeChunk())
		}
	}
	s.wantsChunks = count < empty
	if d.AsksUntilFull {
		s.wantsChunks = empty-count >= d.RefillAt
	}
	if s.wantsChunks {
		s.stats.Rx_fill_ring_empty_descs++
	}
}

func (s *socket) publishFlags() {
	s.deciding = false
	setFlag(s.Fill.Flags, s.wantsChunks)
	setFlag(s.TX.Flags, !s.driver().ClearsSendFlag || s.inFlight.len()+s.sent.len() == 0)
}

func setFlag(flags *atomic.Uint32, needsWakeup bool) {
	if needsWakeup {
		flags.Store(unix.XDP_RING_NEED_WAKEUP)
	} else {
		flags.Store(0)
	}
}

func (s *socket) reset() {
	for s.posted.len() > 0 {
		s.recycle(s.posted.pop())
	}
	for s.written.len() > 0 {
		a := s.written.pop()
		if !a.forHost && !a.continues {
			s.port.counts.Lost++
		}
		s.recycle(a.chunk)
	}
	for s.inFlight.len() > 0 {
		s.port.counts.Lost++
		s.finish(s.inFlight.pop())
	}
	s.rebuilt = true
	s.start()
}
