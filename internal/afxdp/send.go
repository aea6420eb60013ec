package afxdp

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link/mode"
)

const (
	sendSlots = 2048
	// slotSize is two chunks, so that a long frame is written in one piece and described in two.
	slotSize = 2 * ChunkSize
	// longHead is how much of a long frame lies in the first. In copy mode the kernel allocates and zeroes
	// the next power of two for that part, and a page for the other.
	longHead = 128
	// sendTimeout is how long the kernel may take nothing before the wire counts as dead.
	sendTimeout = time.Second
)

// sender owns the transmit slots and rings of one socket.
type sender struct {
	socket   *Socket
	zeroCopy bool
	busyPoll bool
	limit    int
	base     uint64           // where the slots start in the UMEM
	free     []uint16         // a stack, so that the slots in use stay in the cache
	offset   uint64           // where the reservation starts in its slot
	parts    [sendSlots]uint8 // descriptors of each slot that have not completed

	taken, published, next uint32 // transmit ring indices: taken <= published <= next
	completed              uint32
	stuckSince             clock.Instant // zero while the kernel makes progress
	dead                   bool          // the kernel takes nothing, so new frames are dropped
	refused                atomic.Uint64
}

func (s *sender) init(socket *Socket, config Config) {
	s.socket, s.zeroCopy, s.limit = socket, config.Mode == mode.ZeroCopy, config.MaxFrame
	s.busyPoll, s.base = config.BusyPoll, uint64(config.Chunks*ChunkSize)
	s.next, s.completed = socket.TX.Producer.Load(), socket.Completion.Consumer.Load()
	s.taken, s.published = s.next, s.next
	s.free = make([]uint16, sendSlots)
	for i := range s.free {
		s.free[i] = uint16(sendSlots - 1 - i)
	}
}

func (s *sender) address(slot uint16) uint64 { return s.base + uint64(slot)*slotSize }

// Reserve lends room for a frame, or returns nil while every slot is in use.
func (s *sender) Reserve(size int) []byte {
	if len(s.free) == 0 {
		s.reap()
	}
	if len(s.free) == 0 || size > s.limit {
		return nil
	}
	s.offset = 0
	if size > ChunkSize {
		s.offset = ChunkSize - longHead
	}
	return s.socket.UMEM[s.address(s.free[len(s.free)-1])+s.offset:][:size:size]
}

// Commit queues the first size bytes of the reservation.
func (s *sender) Commit(size int) {
	slot := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	address, head := s.address(slot)+s.offset, ChunkSize-int(s.offset)
	s.parts[slot] = 1
	if size > head {
		*s.socket.TX.At(s.next) = unix.XDPDesc{Addr: address, Len: uint32(head), Options: unix.XDP_PKT_CONTD}
		s.next++
		s.parts[slot], address, size = 2, address+uint64(head), size-head
	}
	*s.socket.TX.At(s.next) = unix.XDPDesc{Addr: address, Len: uint32(size)}
	s.next++
}

// Flush hands the queued frames to the kernel, and reports whether it must be called again.
func (s *sender) Flush() (pending bool) {
	if s.taken == s.next && len(s.free) > 0 {
		return false
	}
	if s.dead {
		// Published descriptors cannot be withdrawn. They leave when the wire is back, and show that it is.
		s.kick()
		s.dead = !s.progressed()
		if s.dead {
			s.discard()
			return false
		}
	}
	before := s.published
	s.publish(s.next)
	for fresh := true; ; fresh = false {
		errno := s.kick()
		if !s.zeroCopy && fresh && (errno == unix.ENETDOWN || errno == unix.ENXIO) {
			// In copy mode the kernel reads the ring only during a call, and this one did not get so far.
			s.publish(before)
			s.discard()
			return false
		}
		moved := s.progressed()
		if s.taken == s.next && len(s.free) > 0 {
			return false
		}
		if !moved {
			return s.keepTrying()
		}
		if s.zeroCopy {
			return true
		}
	}
}

func (s *sender) publish(index uint32) {
	s.published = index
	s.socket.TX.Producer.Store(index)
}

// kick has the kernel look at the transmit ring. In copy mode one call sends at most 32 frames.
func (s *sender) kick() unix.Errno {
	if s.zeroCopy && !s.socket.TX.needsWakeup() {
		return 0
	}
	if s.zeroCopy && s.busyPoll && s.stuckSince != 0 {
		// A kick polls the queue that the socket first met, which is gone if the driver has rebuilt its queues.
		s.socket.Wake()
	}
	errno := s.socket.KickSend()
	if errno == unix.EBUSY && !s.zeroCopy { // the driver dropped one frame
		s.refused.Add(1)
	}
	return errno
}

// progressed catches up with the kernel, and reports whether it has taken or completed anything.
func (s *sender) progressed() bool {
	taken := s.socket.TX.Consumer.Load()
	if !s.reap() && taken == s.taken {
		return false
	}
	s.taken, s.stuckSince = taken, 0
	return true
}

func (s *sender) keepTrying() bool {
	now := clock.Now()
	if s.stuckSince == 0 {
		s.stuckSince = now
	}
	s.dead = now.Sub(s.stuckSince) > sendTimeout
	return !s.dead
}

func (s *sender) reap() bool {
	done := &s.socket.Completion
	last := done.Producer.Load()
	if last == s.completed {
		return false
	}
	for ; s.completed != last; s.completed++ {
		s.retire(*done.At(s.completed))
	}
	done.Consumer.Store(last)
	return true
}

// retire ends one descriptor's use of its slot, and reports whether that freed the slot.
func (s *sender) retire(address uint64) bool {
	slot := uint16((address - s.base) / slotSize)
	s.parts[slot]--
	if s.parts[slot] > 0 {
		return false
	}
	s.free = append(s.free, slot)
	return true
}

// discard drops the frames that the kernel has not been told of.
func (s *sender) discard() {
	for ; s.next != s.published; s.next-- {
		if s.retire(s.socket.TX.At(s.next - 1).Addr) {
			s.refused.Add(1)
		}
	}
}
