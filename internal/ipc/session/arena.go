package session

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/queue"
)

// share maps new memory, and attaches its descriptor to the reply. It is sealed: a client that shrank it
// would kill the daemon with SIGBUS.
func (s *Session) share(name string, size int) ([]byte, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("make shared memory: %w", err)
	}
	s.attached = append(s.attached, os.NewFile(uintptr(fd), name))
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		return nil, fmt.Errorf("make %d bytes of shared memory: %w", size, err)
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL); err != nil {
		return nil, fmt.Errorf("seal shared memory: %w", err)
	}
	memory, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes of shared memory: %w", size, err)
	}
	return memory, nil
}

// queuesWithPayloads keeps payloads from taking the ring memory of a client with very many queues.
const queuesWithPayloads = 1024

// offerPayloads comes before a queue is made.
func (s *Session) offerPayloads() {
	s.tenant.Payloads = s.greeting.Payloads && len(s.byKind[protocol.KindQP])+len(s.byKind[protocol.KindCQ]) < queuesWithPayloads
}

// arena hands out whole pages of a session's ring memory. Pages cost nothing until they are touched.
type arena struct {
	memory []byte
	free   []extent // in order, and never adjacent
}

type extent struct{ start, end int }

func newArena(memory []byte) *arena { return &arena{memory, []extent{{0, len(memory)}}} }

func wholePages(size int) int { return (size + os.Getpagesize() - 1) &^ (os.Getpagesize() - 1) }

func (a *arena) take(size int) ([]byte, error) {
	size = wholePages(size)
	i := slices.IndexFunc(a.free, func(e extent) bool { return e.end-e.start >= size })
	if i < 0 {
		return nil, Refuse(unix.ENOMEM, "the session's %d MiB for queues have no room for %d bytes more: close some, or make them shallower",
			len(a.memory)>>20, size)
	}
	e := &a.free[i]
	taken := a.memory[e.start:][:size:size]
	e.start += size
	if e.start == e.end {
		a.free = slices.Delete(a.free, i, i+1)
	}
	return taken, nil
}

// Take implements device.Rings.
func (a *arena) Take(shape queue.Shape) (queue.Place, error) {
	memory, err := a.take(shape.Size())
	return queue.Place{Shape: shape, Memory: memory}, err
}

// Give implements device.Rings.
func (a *arena) Give(place queue.Place) {
	start := int(a.offsetOf(place.Memory))
	e := extent{start, start + wholePages(place.Size())}
	if pages := a.memory[e.start:e.end]; unix.Madvise(pages, unix.MADV_REMOVE) != nil {
		clear(pages)
	}
	from, _ := slices.BinarySearchFunc(a.free, start, func(e extent, start int) int { return cmp.Compare(e.start, start) })
	to := from
	if from > 0 && a.free[from-1].end == e.start {
		from--
		e.start = a.free[from].start
	}
	if to < len(a.free) && a.free[to].start == e.end {
		e.end = a.free[to].end
		to++
	}
	a.free = slices.Replace(a.free, from, to, e)
}

func (a *arena) offsetOf(part []byte) uint64 {
	return uint64(uintptr(unsafe.Pointer(&part[0])) - uintptr(unsafe.Pointer(&a.memory[0])))
}

func (a *arena) describe(place queue.Place) protocol.Ring {
	return protocol.Ring{Offset: a.offsetOf(place.Memory), Depth: uint32(place.Depth), Stride: uint32(place.Stride), Payloads: uint32(place.Payloads)}
}
