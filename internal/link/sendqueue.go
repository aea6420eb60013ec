package link

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
)

const (
	sendBatch = 256
	// sendArena is small enough to be still in the cache when the kernel copies from it.
	sendArena = 272 << 10
	// sendBuffer bounds what waits in the qdisc and the NIC.
	sendBuffer = 1 << 20
	// sendTimeout is how long the kernel may take nothing before the wire counts as dead.
	sendTimeout = time.Second
)

// message is struct mmsghdr.
type message struct {
	header unix.Msghdr
	length uint32
}

// sendQueue gathers a socket's messages and sends them with one call. Each has a record in the arena: room for an
// offload header, then the frame.
type sendQueue struct {
	sendFD       int
	longest      int
	arena        []byte
	used         int
	messages     [sendBatch]message
	vectors      [sendBatch]unix.Iovec
	sent, queued int
	stuckSince   clock.Instant // zero while the kernel makes progress
	refused      atomic.Uint64
}

func (s *sendQueue) open(fd, longest int) {
	s.sendFD, s.longest, s.arena = fd, longest, make([]byte, sendArena)[recordLead:]
	for i := range s.messages {
		s.messages[i].header = unix.Msghdr{Iov: &s.vectors[i], Iovlen: 1}
	}
}

func (s *sendQueue) Reserve(size int) []byte {
	start := s.used + offloadHeaderSize
	if s.queued == sendBatch || start+size > len(s.arena) || size > s.longest {
		return nil
	}
	return s.arena[start : start+size : start+size]
}

// record returns that of the reservation, for a frame of a size.
func (s *sendQueue) record(size int) []byte { return s.arena[s.used:][:offloadHeaderSize+size] }

// enqueue makes a part of the record the next message.
func (s *sendQueue) enqueue(record, part []byte) {
	s.vectors[s.queued].Base = &part[0]
	s.vectors[s.queued].SetLen(len(part))
	s.queued++
	s.used += (len(record) + cacheLine - 1) &^ (cacheLine - 1)
}

func (s *sendQueue) Flush() bool {
	for s.sent < s.queued {
		switch n, errno := s.send(s.messages[s.sent:s.queued]); {
		case errno == 0:
			s.sent, s.stuckSince = s.sent+n, 0
		case errno == unix.EAGAIN && s.keepTrying():
			return true
		default:
			s.sent++
			s.refused.Add(1)
		}
	}
	s.sent, s.queued, s.used = 0, 0, 0
	return false
}

// send returns how many of the messages the kernel took. A lone one with no address is spared the copying of a message header.
func (s *sendQueue) send(messages []message) (int, unix.Errno) {
	if first := &messages[0].header; len(messages) == 1 && first.Name == nil {
		_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.sendFD), uintptr(unsafe.Pointer(first.Iov.Base)),
			uintptr(first.Iov.Len), unix.MSG_DONTWAIT, 0, 0)
		return 1, errno
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, uintptr(s.sendFD), uintptr(unsafe.Pointer(&messages[0])),
		uintptr(len(messages)), unix.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}

func (s *sendQueue) keepTrying() bool {
	now := clock.Now()
	if s.stuckSince == 0 {
		s.stuckSince = now
	}
	return now.Sub(s.stuckSince) < sendTimeout
}
