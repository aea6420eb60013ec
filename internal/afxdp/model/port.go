package model

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/frame"
)

// MaxQueues is the most queues that a port can have.
const MaxQueues = 64

// Counts are what only the model knows.
type Counts struct {
	// Lost frames were dropped where no socket can count them: by the NIC, or for want of a carrier.
	Lost int
	// SystemCalls are those on the port's sockets.
	SystemCalls int
}

// Port is an afxdp.Kernel.
type Port struct {
	world *World
	peer  *Port

	queues                     int
	bound                      []*socket
	sockets                    [MaxQueues]*socket
	steered                    [MaxQueues]afxdp.Steered
	attached, claimed, carrier bool
	counts                     Counts

	descriptor int
	readable   bool
}

func newPort(w *World) (*Port, error) {
	descriptor, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return &Port{world: w, queues: max(w.config.Queues, 1), carrier: true, descriptor: descriptor}, err
}

// Attach implements afxdp.Kernel.
func (p *Port) Attach() error {
	p.world.lock()
	defer p.world.unlock()
	driver := &p.world.config.Driver
	p.attached, p.carrier = true, !driver.CarrierLostAtAttach
	p.queues += driver.QueuesAddedAtAttach
	for _, s := range p.bound {
		s.start()
	}
	return nil
}

// Claim implements afxdp.Kernel. Any address claims every frame from the peer.
func (p *Port) Claim(addresses []netip.Addr) error {
	p.world.lock()
	defer p.world.unlock()
	p.claimed = len(addresses) > 0
	return nil
}

// Queues implements afxdp.Kernel.
func (p *Port) Queues() (int, error) {
	p.world.lock()
	defer p.world.unlock()
	return p.queues, nil
}

// Steered implements afxdp.Kernel.
func (p *Port) Steered(queue int) afxdp.Steered {
	p.world.mutex.Lock()
	defer p.world.mutex.Unlock()
	return p.steered[queue]
}

func (p *Port) signal(readable bool) {
	for _, s := range p.bound {
		readable = readable || s.RX.Producer.Load() != s.RX.Consumer.Load()
	}
	if readable == p.readable || p.descriptor < 0 {
		return
	}
	p.readable = readable
	var count [8]byte
	if readable {
		binary.NativeEndian.PutUint64(count[:], 1)
		_, _ = unix.Write(p.descriptor, count[:])
	} else {
		_, _ = unix.Read(p.descriptor, count[:])
	}
}

// Close implements afxdp.Kernel.
func (p *Port) Close() error {
	p.world.lock()
	defer p.world.unlock()
	descriptor := p.descriptor
	p.attached, p.descriptor = false, -1
	return unix.Close(descriptor)
}

// Counts returns the counts so far.
func (p *Port) Counts() Counts {
	p.world.lock()
	defer p.world.unlock()
	return p.counts
}

// Attached reports whether the program is attached.
func (p *Port) Attached() bool {
	p.world.lock()
	defer p.world.unlock()
	return p.attached
}

// SetCarrier brings no interrupt.
func (p *Port) SetCarrier(carrier bool) {
	p.world.lock()
	defer p.world.unlock()
	p.carrier = carrier
}

// AddQueue is `ethtool -L`.
func (p *Port) AddQueue() {
	p.world.lock()
	defer p.world.unlock()
	p.queues = min(p.queues+1, MaxQueues)
}

// HostFrame is a frame for the host's own stack, whose chunk comes back without the fill ring.
func (p *Port) HostFrame() {
	p.world.lock()
	defer p.world.unlock()
	s := p.bound[p.world.random.IntN(len(p.bound))]
	if p.world.config.Driver.ZeroCopy && s.posted.len() > 0 {
		s.written.push(arrival{chunk: s.posted.pop(), forHost: true})
		s.scheduled = true
	}
}

// Reset has the driver rebuild its queues. What the NIC held is lost.
func (p *Port) Reset() {
	p.world.lock()
	defer p.world.unlock()
	for _, s := range p.bound {
		s.reset()
	}
}

// carry takes a frame from the cable. The flow picks the queue, by where IPv4 has its source port.
func (p *Port) carry(data []byte) {
	queue := int(data[frame.EthernetSize+frame.IPv4Size+1]) % p.queues
	switch s := p.sockets[queue]; {
	case !p.carrier || !p.attached || !p.claimed:
		p.counts.Lost++
	case s == nil:
		p.steered[queue].Unserved++
	case p.world.config.Driver.ZeroCopy:
		s.cable.push(data)
		return
	default:
		s.copyIn(data)
	}
	p.world.spare = append(p.world.spare, data)
}

func (p *Port) appendMoves(moves []move) []move {
	for _, s := range p.bound {
		switch {
		case s.deciding:
			moves = append(moves, move{(*socket).publishFlags, s})
		case s.scheduled:
			moves = append(moves, move{(*socket).poll, s})
		}
		if s.mayWrite() {
			moves = append(moves, move{(*socket).writeBurst, s})
		}
		if s.inFlight.len() > 0 {
			moves = append(moves, move{(*socket).readFrame, s})
		}
	}
	return moves
}
