package afxdp

import (
	"errors"
	"fmt"
	"math/bits"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A card sends at line rate with no window, and one flow lands on one queue, so each queue is deep.
	// Many queues share a budget, since all of it is locked in memory.
	mostChunks, fewestChunks, chunkBudget = 8192, 2048, 32768
	// sendBuffer bounds the copies that wait in a NIC's own queue.
	sendBuffer = 2 << 20
)

// socket is one queue's AF_XDP socket. Its UMEM holds the receive chunks, then any transmit slots.
type socket struct {
	fd          int
	umem        []byte
	chunks      int
	multiBuffer bool
	busyPoll    bool
	rx, tx      ring[unix.XDPDesc]
	fill, done  ring[uint64]
	mappings    [][]byte
}

func receiveChunks(queues int) int {
	share := min(max(chunkBudget/queues, fewestChunks), mostChunks)
	return 1 << (bits.Len(uint(share)) - 1)
}

func openSocket(config Config, queue int) (*socket, error) {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open an AF_XDP socket: %w", hint(err, unix.EPERM, "grant CAP_NET_RAW"))
	}
	s := &socket{fd: fd, chunks: receiveChunks(config.Queues)}
	slots := 0
	if queue == 0 {
		slots = sendSlots
	}
	if err = s.registerUMEM(s.chunks*chunkSize + slots*slotSize); err == nil {
		if err = s.mapRings(slots); err == nil {
			err = s.bind(config, queue)
		}
	}
	if err == nil && config.BusyPoll {
		err = s.preferBusyPolling()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *socket) registerUMEM(size int) (err error) {
	if s.umem, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		return fmt.Errorf("allocate %d MiB for frames: %w", size>>20, err)
	}
	s.mappings = append(s.mappings, s.umem)
	// Both are only for speed: fewer TLB misses, and no copying of pinned pages when a child is started.
	_ = unix.Madvise(s.umem, unix.MADV_HUGEPAGE)
	_ = unix.Madvise(s.umem, unix.MADV_DONTFORK)
	umem := unix.XDPUmemReg{Addr: uint64(uintptr(unsafe.Pointer(&s.umem[0]))), Len: uint64(size), Size: chunkSize}
	_, _, errno := unix.Syscall6(unix.SYS_SETSOCKOPT, uintptr(s.fd), unix.SOL_XDP, unix.XDP_UMEM_REG,
		uintptr(unsafe.Pointer(&umem)), unsafe.Sizeof(umem), 0)
	if errno != 0 {
		return fmt.Errorf("lock %d MiB for frames: %w", size>>20, hint(errno, unix.ENOBUFS, "grant CAP_IPC_LOCK or raise ulimit -l"))
	}
	return nil
}

func (s *socket) mapRings(slots int) (err error) {
	var at unix.XDPMmapOffsets
	if err := getOption(s.fd, unix.XDP_MMAP_OFFSETS, &at); err != nil {
		return fmt.Errorf("read the rings' layout: %w", err)
	}
	// Each ring can hold every buffer at once, so none is ever full.
	if s.rx, err = mapRing[unix.XDPDesc](s, unix.XDP_RX_RING, unix.XDP_PGOFF_RX_RING, at.Rx, s.chunks); err != nil {
		return err
	}
	if s.fill, err = mapRing[uint64](s, unix.XDP_UMEM_FILL_RING, unix.XDP_UMEM_PGOFF_FILL_RING, at.Fr, s.chunks); err != nil {
		return err
	}
	for chunk := range s.fill.entries {
		s.fill.entries[chunk] = uint64(chunk * chunkSize)
	}
	s.fill.producer.Store(uint32(s.chunks))
	// The kernel wants a completion ring even of a socket that never sends.
	parts := max(slots*slotSize/chunkSize, 1)
	if s.done, err = mapRing[uint64](s, unix.XDP_UMEM_COMPLETION_RING, unix.XDP_UMEM_PGOFF_COMPLETION_RING, at.Cr, parts); err != nil || slots == 0 {
		return err
	}
	if s.tx, err = mapRing[unix.XDPDesc](s, unix.XDP_TX_RING, unix.XDP_PGOFF_TX_RING, at.Tx, parts); err != nil {
		return err
	}
	return unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, sendBuffer)
}

// bind asks for multi-buffer even at a small MTU, which may grow, but does without it if it can.
func (s *socket) bind(config Config, queue int) error {
	address := &unix.SockaddrXDP{Ifindex: uint32(config.Index), QueueID: uint32(queue)}
	address.Flags = unix.XDP_USE_NEED_WAKEUP | unix.XDP_USE_SG | unix.XDP_COPY
	if config.Mode == ZeroCopy {
		address.Flags ^= unix.XDP_COPY | unix.XDP_ZEROCOPY
	}
	try := func() error { return unix.Bind(s.fd, address) }
	err := whileBusy(try)
	s.multiBuffer = err == nil
	if err != nil && !errors.Is(err, unix.EBUSY) {
		if config.MTU+taggedHeader > chunkRoom {
			return fmt.Errorf("bind with the multi-buffer support that MTU %d needs: %w", config.MTU, err)
		}
		address.Flags &^= unix.XDP_USE_SG
		err = whileBusy(try)
	}
	if err != nil {
		return fmt.Errorf("bind: %w", hint(err, unix.EBUSY, "another AF_XDP socket has the queue"))
	}
	return nil
}

func (s *socket) preferBusyPolling() error {
	const microseconds, frames = 20, 64 // a call that does not block polls once, whatever the time
	s.busyPoll = true
	for _, option := range [][2]int{{unix.SO_PREFER_BUSY_POLL, 1}, {unix.SO_BUSY_POLL, microseconds}, {unix.SO_BUSY_POLL_BUDGET, frames}} {
		if err := unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, option[0], option[1]); err != nil {
			return fmt.Errorf("turn on busy polling: %w", hint(err, unix.EPERM, "grant CAP_NET_ADMIN"))
		}
	}
	return nil
}

func (s *socket) statistics() (stats unix.XDPStatistics) {
	_ = getOption(s.fd, unix.XDP_STATISTICS, &stats) // cannot fail on an open socket
	return stats
}

func (s *socket) Close() error {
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
