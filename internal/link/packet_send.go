package link

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/link/mode"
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
	_      uint32
}

// packetSender gathers frames and sends them with one call. They go through the qdisc, which shapes
// them and cuts up the trains that the NIC cannot.
type packetSender struct {
	fd           int
	longest      int
	arena        []byte
	used         int
	messages     [sendBatch]message
	vectors      [sendBatch]unix.Iovec
	sent, queued int
	stuckSince   clock.Instant // zero while the kernel makes progress
	affinity     sendAffinity
	refused      atomic.Uint64
}

func (s *packetSender) open(iface mode.Interface, longest int) (err error) {
	s.longest, s.arena = longest, make([]byte, sendArena)[recordLead:]
	for i := range s.messages {
		s.messages[i].header = unix.Msghdr{Iov: &s.vectors[i], Iovlen: 1}
	}
	s.fd, err = openPacketSocket(func(fd int) error {
		if err := growBuffer(fd, unix.SO_SNDBUFFORCE, unix.SO_SNDBUF, sendBuffer); err != nil {
			return err
		}
		return unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: iface.Index})
	})
	s.affinity = sendAffinity{socket: s.fd, needed: mayPickQueueByCPU(iface)}
	return err
}

func (s *packetSender) Reserve(size int) []byte {
	start := s.used + offloadHeaderSize
	if s.queued == sendBatch || start+size > len(s.arena) || size > s.longest {
		return nil
	}
	return s.arena[start : start+size : start+size]
}

func (s *packetSender) Commit(size, header, stride int) {
	record := s.arena[s.used:][:offloadHeaderSize+size]
	if stride > 0 && size-header > stride {
		offloadHeader(record).describeTrain(size, header, stride)
		frame.Headers(record[offloadHeaderSize:][:header]).Network().SeedUDPChecksum()
	} else {
		offloadHeader(record).describeSingle(size)
	}
	s.vectors[s.queued].Base = &record[0]
	s.vectors[s.queued].SetLen(len(record))
	s.queued++
	s.used += (len(record) + cacheLine - 1) &^ (cacheLine - 1)
}

func (s *packetSender) Flush() bool {
	if s.sent < s.queued && s.affinity.needed && !s.affinity.hold() {
		return true
	}
	for s.sent < s.queued {
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&s.messages[s.sent])),
			uintptr(s.queued-s.sent), unix.MSG_DONTWAIT, 0, 0)
		switch {
		case errno == 0:
			s.sent, s.stuckSince = s.sent+int(n), 0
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

func (s *packetSender) keepTrying() bool {
	now := clock.Now()
	if s.stuckSince == 0 {
		s.stuckSince = now
	}
	return now.Sub(s.stuckSince) < sendTimeout
}
