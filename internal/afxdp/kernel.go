package afxdp

import (
	"net/netip"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Kernel is the other side of an interface's rings: Linux, or a model of it.
type Kernel interface {
	// NewSocket makes a socket that belongs to no queue yet.
	NewSocket(Layout) (*Socket, error)
	// Attach starts to steer frames to the sockets. On most drivers it resets the port.
	Attach() error
	// Claim replaces the set of destination addresses whose frames are steered.
	Claim(addresses []netip.Addr) error
	// Queues returns how many receive queues the interface has now.
	Queues() (int, error)
	// Steered returns what has become of a queue's frames since Attach. It makes no system call.
	Steered(queue int) Steered
	// Close detaches. The sockets are closed one by one.
	Close() error
}

// Steered counts the frames for a claimed address that came in on one queue.
type Steered struct {
	// Redirected were sent on to the queue's socket, which need not mean that they got there.
	Redirected uint64
	// Unserved were left to the host, because the queue had no socket.
	Unserved uint64
}

// Layout is the size of a socket.
type Layout struct {
	// ReceiveChunks are the first in the UMEM, and SendChunks follow. Each ring can hold all its chunks.
	ReceiveChunks, SendChunks int
}

// Socket is one queue's AF_XDP socket. TX has no entries in one that does not send.
type Socket struct {
	SocketCalls
	UMEM             []byte
	RX, TX           Ring[unix.XDPDesc]
	Fill, Completion Ring[uint64]
}

// SocketCalls are the system calls on a socket. Any goroutine may make them.
type SocketCalls interface {
	// Bind has the queue's frames steered to the socket. With multiBuffer a frame may span chunks.
	Bind(queue int, multiBuffer bool) error
	// KickSend has the kernel look at the transmit ring, and KickReceive at the fill ring.
	KickSend() unix.Errno
	KickReceive()
	// Wake interrupts the driver for both rings, also when busy polling makes it ignore the kicks.
	Wake()
	// Descriptor is readable while the receive ring holds frames. Sockets may share one.
	Descriptor() int
	Statistics() unix.XDPStatistics
	Close() error
}

// Ring is one of the four queues shared with the kernel. Indices run freely and wrap at 2^32.
type Ring[T any] struct {
	Producer, Consumer, Flags *atomic.Uint32
	// Entries has a length that is a power of two.
	Entries []T
}

// At returns the entry that an index names.
func (r *Ring[T]) At(index uint32) *T { return &r.Entries[int(index)&(len(r.Entries)-1)] }

func (r *Ring[T]) needsWakeup() bool { return r.Flags.Load()&unix.XDP_RING_NEED_WAKEUP != 0 }
