package link

import (
	"encoding/binary"
	"errors"
	"math"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/frame"
)

// recycler gives the pages of received trains back to the core that allocated them.
//
// A packet socket frees a frame on the reader's core. A sender on veth then gets a cold page for each new
// one, and spends a third of its time on that. A UDP socket frees it where it was allocated. So the port
// lock, which gets the same pages, keeps each train until we have read it, and is the last to let go.
type recycler [2]heldTrains // IPv4 and IPv6

type heldTrains struct {
	fd   int
	read int  // from the packet socket, and not yet from this one
	used bool // since it was last seen empty
}

// open makes the port lock take what is too long for a ring slot.
func (r *recycler) open(lock *portLock, buffer int) (err error) {
	trainsOnly := []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtLen},
		check(bpf.JumpGreaterThan, slotOverhead+MaxFrame), reject,
		bpf.RetConstant{Val: math.MaxInt32},
	}
	for i, fd := range []int{lock.ipv4, lock.ipv6} {
		r[i].fd = fd
		if fd >= 0 {
			err = errors.Join(err, growBuffer(fd, unix.SO_RCVBUFFORCE, unix.SO_RCVBUF, buffer), attachFilter(fd, trainsOnly))
		}
	}
	return err
}

func (r *recycler) noteRead(train []byte) {
	s := &r[0]
	if binary.BigEndian.Uint16(train[frame.EtherTypeAt:]) == unix.ETH_P_IPV6 {
		s = &r[1]
	}
	s.read, s.used = s.read+1, true
}

// releaseRead lets go of as many trains as have been read. One that is not there was dropped on its way.
func (r *recycler) releaseRead() {
	for i := range r {
		if s := &r[i]; s.read > 0 {
			s.discard(s.read)
			s.read = 0
		}
	}
}

// sweep lets go of trains that the packet socket lost. Each call does a bounded part.
func (r *recycler) sweep() {
	for i := range r {
		if s := &r[i]; s.used {
			s.used = s.discard(sweepBatch) == sweepBatch
		}
	}
}

const sweepBatch = 4 * trainsPerBatch

func (s *heldTrains) discard(count int) int {
	var nowhere [sweepBatch]message
	n, _, _ := unix.RawSyscall6(unix.SYS_RECVMMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&nowhere)),
		uintptr(min(count, sweepBatch)), unix.MSG_DONTWAIT, 0, 0)
	return int(n)
}
