package afxdp

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/link/mode"
)

// sendBuffer bounds the copies that wait in a NIC's own queue.
const sendBuffer = 2 << 20

// linuxSocket is the real SocketCalls.
type linuxSocket struct {
	kernel   *linux
	fd       int
	mappings [][]byte
}

func (k *linux) NewSocket(layout Layout) (*Socket, error) {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open an AF_XDP socket: %w", hint(err, "grant CAP_NET_RAW", unix.EPERM))
	}
	s := &linuxSocket{kernel: k, fd: fd}
	socket := &Socket{SocketCalls: s}
	socket.UMEM, err = s.registerUMEM((layout.ReceiveChunks + layout.SendChunks) * ChunkSize)
	if err == nil {
		err = s.mapRings(socket, layout)
	}
	if err == nil && k.config.BusyPoll {
		err = s.preferBusyPolling()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return socket, nil
}

func (s *linuxSocket) registerUMEM(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("allocate %d MiB for frames: %w", size>>20, err)
	}
	s.mappings = append(s.mappings, memory)
	// Both are only for speed: fewer TLB misses, and no copying of pinned pages when a child is started.
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
	_ = unix.Madvise(memory, unix.MADV_DONTFORK)
	umem := unix.XDPUmemReg{Addr: uint64(uintptr(unsafe.Pointer(&memory[0]))), Len: uint64(size), Size: ChunkSize}
	_, _, errno := unix.Syscall6(unix.SYS_SETSOCKOPT, uintptr(s.fd), unix.SOL_XDP, unix.XDP_UMEM_REG,
		uintptr(unsafe.Pointer(&umem)), unsafe.Sizeof(umem), 0)
	if errno != 0 {
		return nil, fmt.Errorf("lock %d MiB for frames: %w", size>>20, hint(errno, "grant CAP_IPC_LOCK or raise ulimit -l", unix.ENOBUFS))
	}
	return memory, nil
}

func (s *linuxSocket) mapRings(into *Socket, layout Layout) (err error) {
	var at unix.XDPMmapOffsets
	if err := getOption(s.fd, unix.XDP_MMAP_OFFSETS, &at); err != nil {
		return fmt.Errorf("read the rings' layout: %w", err)
	}
	if into.RX, err = mapRing[unix.XDPDesc](s, unix.XDP_RX_RING, unix.XDP_PGOFF_RX_RING, at.Rx, layout.ReceiveChunks); err != nil {
		return err
	}
	if into.Fill, err = mapRing[uint64](s, unix.XDP_UMEM_FILL_RING, unix.XDP_UMEM_PGOFF_FILL_RING, at.Fr, layout.ReceiveChunks); err != nil {
		return err
	}
	// The kernel wants a completion ring even of a socket that never sends.
	into.Completion, err = mapRing[uint64](s, unix.XDP_UMEM_COMPLETION_RING, unix.XDP_UMEM_PGOFF_COMPLETION_RING, at.Cr, max(layout.SendChunks, 1))
	if err != nil || layout.SendChunks == 0 {
		return err
	}
	if into.TX, err = mapRing[unix.XDPDesc](s, unix.XDP_TX_RING, unix.XDP_PGOFF_TX_RING, at.Tx, layout.SendChunks); err != nil {
		return err
	}
	// Attaching needs the same capability.
	return unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, sendBuffer)
}

// mapRing gives s a ring of size entries, a power of two.
func mapRing[T any](s *linuxSocket, option int, page int64, at unix.XDPRingOffset, size int) (Ring[T], error) {
	if err := unix.SetsockoptInt(s.fd, unix.SOL_XDP, option, size); err != nil {
		return Ring[T]{}, fmt.Errorf("make a ring of %d entries: %w", size, err)
	}
	length := int(at.Desc) + size*int(unsafe.Sizeof(*new(T)))
	memory, err := unix.Mmap(s.fd, page, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return Ring[T]{}, fmt.Errorf("map a ring: %w", err)
	}
	s.mappings = append(s.mappings, memory)
	word := func(offset uint64) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&memory[offset])) }
	return Ring[T]{
		Producer: word(at.Producer), Consumer: word(at.Consumer), Flags: word(at.Flags),
		Entries: unsafe.Slice((*T)(unsafe.Pointer(&memory[at.Desc])), size),
	}, nil
}

func (s *linuxSocket) preferBusyPolling() error {
	const microseconds, frames = 20, 64 // a call that does not block polls once, whatever the time
	for _, option := range [][2]int{{unix.SO_PREFER_BUSY_POLL, 1}, {unix.SO_BUSY_POLL, microseconds}, {unix.SO_BUSY_POLL_BUDGET, frames}} {
		if err := unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, option[0], option[1]); err != nil {
			return fmt.Errorf("turn on busy polling: %w", hint(err, "grant CAP_NET_ADMIN", unix.EPERM))
		}
	}
	return nil
}

func (s *linuxSocket) Bind(queue int, multiBuffer bool) error {
	address := &unix.SockaddrXDP{Ifindex: uint32(s.kernel.config.Index), QueueID: uint32(queue), Flags: unix.XDP_USE_NEED_WAKEUP}
	if s.kernel.config.Mode == mode.ZeroCopy {
		address.Flags |= unix.XDP_ZEROCOPY
	} else {
		address.Flags |= unix.XDP_COPY
	}
	if multiBuffer {
		address.Flags |= unix.XDP_USE_SG
	}
	if err := whileBusy(func() error { return unix.Bind(s.fd, address) }); err != nil {
		return fmt.Errorf("bind: %w", hint(hintAtDriver(err), "another AF_XDP socket has the queue", unix.EBUSY))
	}
	if epoll := s.Descriptor(); epoll != s.fd {
		if err := unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
			return fmt.Errorf("watch its socket: %w", err)
		}
	}
	if err := s.kernel.sockets.Put(uint32(queue), uint32(s.fd)); err != nil {
		return fmt.Errorf("steer it to its socket: %w", err)
	}
	return nil
}

func (s *linuxSocket) Descriptor() int {
	if s.kernel.config.Mode == mode.ZeroCopy {
		return s.kernel.epoll
	}
	return s.fd
}

func (s *linuxSocket) KickSend() unix.Errno {
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
	return errno
}

func (s *linuxSocket) KickReceive() {
	_, _, _ = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
}

func (s *linuxSocket) Wake() {
	socket := [1]unix.PollFd{{Fd: int32(s.fd)}}
	_, _ = unix.Ppoll(socket[:], &unix.Timespec{}, nil)
}

func (s *linuxSocket) Statistics() (stats unix.XDPStatistics) {
	_ = getOption(s.fd, unix.XDP_STATISTICS, &stats) // cannot fail on an open socket
	return stats
}

func (s *linuxSocket) Close() error {
	err := unix.Close(s.fd)
	for _, memory := range s.mappings {
		err = errors.Join(err, unix.Munmap(memory))
	}
	return err
}

func getOption[T any](fd, option int, value *T) error {
	size := uint32(unsafe.Sizeof(*value))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_XDP, uintptr(option),
		uintptr(unsafe.Pointer(value)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return errno
	}
	return nil
}
