// Package afxdp takes an interface's RoCE frames from the kernel, and sends frames, through AF_XDP.
//
// Every receive queue has a socket with its own UMEM, a block of memory cut into chunks. An empty chunk
// goes to the kernel on the fill ring and comes back full on the receive ring; Next lends it to the
// caller, and Release puts it on the fill ring again. The first queue also sends: Reserve lends a free
// slot, Commit describes it on the transmit ring, Flush has the kernel read that, and the slot is free
// again once it shows on the completion ring.
//
// An XDP program steers frames to the sockets. It is attached by a BPF link, so it goes with the process.
package afxdp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/link/mode"
)

const (
	// ChunkSize is the unit of a UMEM.
	ChunkSize = 4096
	// ChunkRoom is what a chunk holds of a received frame.
	ChunkRoom = ChunkSize - unix.XDP_PACKET_HEADROOM
	// taggedHeader is what a frame has beyond the MTU.
	taggedHeader = frame.EthernetSize + frame.TagSize
)

// Config says what to open.
type Config struct {
	// Index and MTU describe an interface in the calling thread's network namespace.
	Index, MTU int
	// MaxQueues is the most receive queues that it can ever have.
	MaxQueues int
	// Chunks is the depth of each queue's receive ring, a power of two. LateChunks is that of a queue added after Open.
	Chunks, LateChunks int
	Mode               mode.Mode
	// Port is the UDP destination port to take.
	Port uint16
	// MaxFrame is the longest frame wanted, at most 4224.
	MaxFrame int
	// BusyPoll has Release run the driver's receive work on the caller's core.
	BusyPoll bool
}

// Device is an interface opened through AF_XDP. One goroutine sends and receives, and one other may audit.
type Device struct {
	sender
	receiver
	config Config
	kernel Kernel
}

// Open binds a socket to every queue and attaches the program. It takes no frames until Claim.
func Open(config Config) (*Device, error) {
	kernel, err := openLinux(config)
	if err != nil {
		return nil, err
	}
	return OpenOn(kernel, config)
}

// OpenOn is Open on any kernel, which it takes over, also when it fails.
func OpenOn(kernel Kernel, config Config) (*Device, error) {
	d := &Device{config: config, kernel: kernel}
	d.served.Store(new([]*queue))
	if err := d.start(); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// start leaves attaching until nothing else can fail, since that resets the port.
func (d *Device) start() error {
	if _, err := d.serveQueues(d.config.Chunks); err != nil {
		return err
	}
	first := (*d.served.Load())[0]
	if !first.multiBuffer {
		d.config.MaxFrame = min(d.config.MaxFrame, ChunkRoom)
		if d.config.MTU+taggedHeader > ChunkRoom {
			return fmt.Errorf("MTU %d needs frames of several chunks, which take copy mode and Linux 6.6", d.config.MTU)
		}
	}
	d.sender.init(first.Socket, d.config)
	d.receiver.init(d.config)
	if err := d.kernel.Attach(); err != nil {
		return err
	}
	// Attaching makes virtio_net turn on more queues. If one cannot be served, Audit tells when it matters.
	_, _ = d.serveQueues(d.config.Chunks)
	return nil
}

// ServeQueues gives a socket to each queue that has none, and returns how many have one. It belongs to the
// goroutine that audits.
func (d *Device) ServeQueues() (served int, err error) { return d.serveQueues(d.config.LateChunks) }

func (d *Device) serveQueues(chunks int) (served int, err error) {
	queues := *d.served.Load()
	count, err := d.kernel.Queues()
	if err != nil {
		return len(queues), fmt.Errorf("count the receive queues: %w", err)
	}
	for index := len(queues); index < count; index++ {
		q, err := d.openQueue(index, chunks)
		if err != nil {
			return index, fmt.Errorf("queue %d: %w", index, err)
		}
		grown := append(slices.Clone(*d.served.Load()), q)
		d.served.Store(&grown)
	}
	return len(*d.served.Load()), nil
}

func (d *Device) openQueue(index, chunks int) (*queue, error) {
	layout := Layout{ReceiveChunks: chunks}
	if index == 0 {
		layout.SendChunks = sendSlots * slotSize / ChunkSize
	}
	socket, err := d.kernel.NewSocket(layout)
	if err != nil {
		return nil, err
	}
	q := newQueue(socket)
	// A copying socket asks for multi-buffer even at a small MTU, which may grow. A zero-copy one never does:
	// ice and i40e, which alone grant it, write over the end of the first chunk.
	q.multiBuffer = d.config.Mode != mode.ZeroCopy
	err = socket.Bind(index, q.multiBuffer)
	if err != nil && q.multiBuffer && !errors.Is(err, unix.EBUSY) {
		q.multiBuffer = false
		err = socket.Bind(index, false)
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	return q, nil
}

// MaxFrame is the longest frame that the device sends and receives. It is less than was asked for if a
// frame must fit one chunk.
func (d *Device) MaxFrame() int { return d.config.MaxFrame }

// Queues returns how many receive queues are served.
func (d *Device) Queues() int { return len(*d.served.Load()) }

// Claim replaces the set of destination addresses whose frames the device takes.
func (d *Device) Claim(addresses []netip.Addr) error { return d.kernel.Claim(addresses) }

// AppendDescriptors appends what to poll for input, as of the last Release.
func (d *Device) AppendDescriptors(to []unix.PollFd) []unix.PollFd {
	for i, q := range d.queues {
		if i == 0 || q.Descriptor() != d.queues[0].Descriptor() {
			to = append(to, unix.PollFd{Fd: int32(q.Descriptor()), Events: unix.POLLIN})
		}
	}
	return to
}

// Stats returns the losses since Open. When the fill ring is empty in zero-copy, the NIC drops frames itself, and
// RxOverflow does not show them.
func (d *Device) Stats() drop.Link {
	stats := drop.Link{RxOversize: d.oversize.Load(), TxRefused: d.refused.Load()}
	for _, q := range *d.served.Load() {
		kernel := q.Statistics()
		stats.RxOverflow += overflow(kernel)
		stats.RxFillRingEmpty += kernel.Rx_fill_ring_empty_descs
		stats.TxRefused += kernel.Tx_invalid_descs
	}
	return stats
}

func overflow(kernel unix.XDPStatistics) uint64 { return kernel.Rx_dropped + kernel.Rx_ring_full }

// CloseSockets frees the sockets but leaves the program attached, since detaching resets the port. Only Claim
// and Close may follow.
func (d *Device) CloseSockets() (err error) {
	for _, q := range *d.served.Swap(new([]*queue)) {
		err = errors.Join(err, q.Close())
	}
	return err
}

// Close detaches the program and frees the sockets. No frame may be used afterwards.
func (d *Device) Close() error { return errors.Join(d.kernel.Close(), d.CloseSockets()) }
