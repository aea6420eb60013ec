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
	"io"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// Mode is how frames get from the driver to a socket.
type Mode string

// The modes, fastest first.
const (
	ZeroCopy Mode = "zero-copy" // the NIC reads and writes the UMEM
	Copy     Mode = "copy"      // the driver runs the program, and the kernel copies
	Generic  Mode = "generic"   // the network stack runs the program, for any driver
)

const (
	chunkSize = 4096
	// chunkRoom is what a chunk holds of a received frame.
	chunkRoom = chunkSize - unix.XDP_PACKET_HEADROOM
	// taggedHeader is what a frame has beyond the MTU.
	taggedHeader = 18
)

// Config says what to open.
type Config struct {
	// Index, MTU and Queues describe an interface in the calling thread's network namespace.
	Index, MTU, Queues int
	Mode               Mode
	// Port is the UDP destination port to take.
	Port uint16
	// MaxFrame is the longest frame wanted, at most 4224.
	MaxFrame int
	// BusyPoll has Release run the driver's receive work on the caller's core.
	BusyPoll bool
}

// Stats counts lost frames.
type Stats struct{ RxOverflow, RxOversize, TxRefused uint64 }

// Device is an interface opened through AF_XDP. One goroutine owns it.
type Device struct {
	sender
	receiver
	program *program
	sockets []*socket
}

// Open binds a socket to every queue and attaches the program. It takes no frames until Claim.
func Open(config Config) (_ *Device, err error) {
	d := &Device{}
	defer func() {
		if err != nil {
			d.Close()
		}
	}()
	if d.program, err = loadProgram(config); err != nil {
		return nil, err
	}
	for queue := range config.Queues {
		s, err := openSocket(config, queue)
		if err != nil {
			return nil, fmt.Errorf("queue %d: %w", queue, err)
		}
		d.sockets = append(d.sockets, s)
		if !s.multiBuffer {
			config.MaxFrame = min(config.MaxFrame, chunkRoom)
		}
		if err := d.program.sockets.Put(uint32(queue), uint32(s.fd)); err != nil {
			return nil, fmt.Errorf("steer queue %d to its socket: %w", queue, err)
		}
	}
	d.sender.init(d.sockets[0], config)
	d.receiver.init(d.sockets, config.MaxFrame)
	if err := d.program.attach(config); err != nil {
		return nil, err
	}
	return d, nil
}

// MaxFrame is the longest frame that the device sends and receives. It is less than was asked for if the
// sockets have no multi-buffer support, which the MTU at Open did not need.
func (d *Device) MaxFrame() int { return d.longest }

// Claim replaces the set of destination addresses whose frames the device takes.
func (d *Device) Claim(addresses []netip.Addr) error { return d.program.claim(addresses) }

// Descriptors returns the sockets, to poll for input.
func (d *Device) Descriptors() []int {
	var fds []int
	for _, s := range d.sockets {
		fds = append(fds, s.fd)
	}
	return fds
}

// Stats returns the losses since Open.
func (d *Device) Stats() Stats {
	stats := Stats{RxOversize: d.oversize.Load(), TxRefused: d.refused.Load()}
	for _, s := range d.sockets {
		kernel := s.statistics()
		stats.RxOverflow += kernel.Rx_dropped + kernel.Rx_ring_full
		stats.TxRefused += kernel.Tx_invalid_descs
	}
	return stats
}

// Close detaches the program and frees the sockets. No frame may be used afterwards.
func (d *Device) Close() error {
	var parts []io.Closer
	if d.program != nil {
		parts = append(parts, d.program)
	}
	for _, s := range d.sockets {
		parts = append(parts, s)
	}
	d.program, d.sockets = nil, nil
	return closeAll(parts)
}

func closeAll(parts []io.Closer) (err error) {
	for _, part := range parts {
		err = errors.Join(err, part.Close())
	}
	return err
}

// whileBusy repeats try for a while: the kernel frees a queue some time after its last user has gone.
func whileBusy(try func() error) error {
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		if err := try(); !errors.Is(err, unix.EBUSY) || time.Since(start) > 2*time.Second {
			return err
		}
	}
}

// hint adds advice to err if errno is its cause.
func hint(err error, errno unix.Errno, advice string) error {
	if errors.Is(err, errno) {
		return fmt.Errorf("%w (%s)", err, advice)
	}
	return err
}
