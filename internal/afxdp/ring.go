package afxdp

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ring is one of the four queues shared with the kernel. Indices run freely and wrap at 2^32.
type ring[T any] struct {
	producer, consumer, flags *atomic.Uint32
	entries                   []T
}

// mapRing gives s a ring of size entries, a power of two.
func mapRing[T any](s *socket, option int, page int64, at unix.XDPRingOffset, size int) (ring[T], error) {
	if err := unix.SetsockoptInt(s.fd, unix.SOL_XDP, option, size); err != nil {
		return ring[T]{}, fmt.Errorf("make a ring of %d entries: %w", size, err)
	}
	length := int(at.Desc) + size*int(unsafe.Sizeof(*new(T)))
	memory, err := unix.Mmap(s.fd, page, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return ring[T]{}, fmt.Errorf("map a ring: %w", err)
	}
	s.mappings = append(s.mappings, memory)
	word := func(offset uint64) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&memory[offset])) }
	return ring[T]{
		producer: word(at.Producer), consumer: word(at.Consumer), flags: word(at.Flags),
		entries: unsafe.Slice((*T)(unsafe.Pointer(&memory[at.Desc])), size),
	}, nil
}

func (r *ring[T]) at(index uint32) *T { return &r.entries[int(index)&(len(r.entries)-1)] }

func (r *ring[T]) needsWakeup() bool { return r.flags.Load()&unix.XDP_RING_NEED_WAKEUP != 0 }
