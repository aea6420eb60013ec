package model

import (
	"bytes"
	"math"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/afxdp"
)

var poison = bytes.Repeat([]byte{0xdb}, afxdp.ChunkSize)

// socket is the kernel's view of one, with its queue of the NIC.
type socket struct {
	afxdp.Socket
	port        *Port
	queue       int
	multiBuffer bool
	stats       unix.XDPStatistics

	// kernelOwns is true from the fill ring until the user has passed the chunk's place in the receive ring.
	kernelOwns []bool
	delivered  fifo[uint64] // the chunks in the receive ring from index passed
	passed     uint32
	taken      uint32 // the transmit ring's consumer, which may not be published yet

	zeroCopyQueue
}

// NewSocket implements afxdp.Kernel. Each ring's indices are about to wrap.
func (p *Port) NewSocket(layout afxdp.Layout) (*afxdp.Socket, error) {
	p.world.lock()
	defer p.world.unlock()
	s := &socket{port: p, kernelOwns: make([]bool, layout.ReceiveChunks)}
	s.SocketCalls = s
	s.UMEM = make([]byte, (layout.ReceiveChunks+layout.SendChunks)*afxdp.ChunkSize)
	s.RX, s.Fill = newRing[unix.XDPDesc](p.world, layout.ReceiveChunks), newRing[uint64](p.world, layout.ReceiveChunks)
	s.TX, s.Completion = newRing[unix.XDPDesc](p.world, layout.SendChunks), newRing[uint64](p.world, layout.SendChunks)
	s.passed, s.taken = s.RX.Consumer.Load(), s.TX.Consumer.Load()
	s.TX.Flags.Store(unix.XDP_RING_NEED_WAKEUP)
	return &s.Socket, nil
}

func newRing[T any](w *World, size int) afxdp.Ring[T] {
	r := afxdp.Ring[T]{Producer: new(atomic.Uint32), Consumer: new(atomic.Uint32), Flags: new(atomic.Uint32), Entries: make([]T, size)}
	start := math.MaxUint32 - w.random.Uint32N(300)
	r.Producer.Store(start)
	r.Consumer.Store(start)
	return r
}

func (s *socket) driver() *Driver { return &s.port.world.config.Driver }

// enter begins a system call, and leave ends it.
func (s *socket) enter() {
	s.port.world.lock()
	s.port.counts.SystemCalls++
}

func (s *socket) leave() { s.port.world.unlock() }

func (s *socket) Bind(queue int, multiBuffer bool) error {
	s.enter()
	defer s.leave()
	switch {
	case queue >= s.port.queues:
		return unix.EINVAL
	case s.port.sockets[queue] != nil:
		return unix.EBUSY
	case multiBuffer && !s.driver().ChainsChunks:
		return unix.EOPNOTSUPP
	}
	s.queue, s.multiBuffer = queue, multiBuffer
	s.port.sockets[queue], s.port.bound = s, append(s.port.bound, s)
	if s.port.attached {
		s.start()
	}
	return nil
}

func (s *socket) KickSend() unix.Errno {
	s.enter()
	defer s.leave()
	if !s.driver().ZeroCopy {
		return s.copyOut()
	}
	if !s.port.carrier {
		return unix.ENETDOWN
	}
	s.kick()
	return 0
}

func (s *socket) KickReceive() {
	s.enter()
	defer s.leave()
	if s.driver().ZeroCopy && s.port.world.config.Fault != LosesWakeUps {
		s.kick()
	}
}

func (s *socket) Wake() {
	s.enter()
	defer s.leave()
	if s.driver().ZeroCopy && s.port.world.config.Fault != LosesWakeUps {
		s.scheduled = true
	}
}

// Descriptor is also readable while the world wants a Step.
func (s *socket) Descriptor() int {
	s.port.world.lock()
	defer s.port.world.unlock()
	return s.port.descriptor
}

func (s *socket) Statistics() unix.XDPStatistics {
	s.enter()
	defer s.leave()
	return s.stats
}

func (s *socket) Close() error {
	s.enter()
	defer s.leave()
	if s.port.sockets[s.queue] == s {
		s.port.sockets[s.queue] = nil
	}
	s.port.bound = slices.DeleteFunc(s.port.bound, func(other *socket) bool { return other == s })
	return nil
}

func (s *socket) chunkAt(address uint64) []byte { return s.UMEM[address:][:afxdp.ChunkSize] }

func (s *socket) fillable() int { return int(s.Fill.Producer.Load() - s.Fill.Consumer.Load()) }

// takeChunk consumes an entry of the fill ring, which must have one.
func (s *socket) takeChunk() uint64 {
	w := s.port.world
	for ; s.passed != s.RX.Consumer.Load(); s.passed++ {
		s.kernelOwns[s.delivered.pop()/afxdp.ChunkSize] = false
	}
	if s.fillable() > len(s.Fill.Entries) {
		w.report(ErrBadRing, "the fill ring holds %d entries", s.fillable())
	}
	index := s.Fill.Consumer.Add(1) - 1
	chunk := *s.Fill.At(index) &^ (afxdp.ChunkSize - 1)
	if w.config.Fault == RepeatsChunk && s.fillable() > 0 && w.random.IntN(100) == 0 {
		*s.Fill.At(index + 1) = chunk
	}
	if s.kernelOwns[chunk/afxdp.ChunkSize] {
		w.report(ErrTwoOwners, "chunk %#x is on the fill ring while the kernel has it", chunk)
	}
	s.kernelOwns[chunk/afxdp.ChunkSize] = true
	copy(s.chunkAt(chunk), poison)
	return chunk
}

// write puts as much of a frame in a chunk as fits, and returns how much that is.
func (s *socket) write(chunk uint64, frame []byte) int {
	if !bytes.Equal(s.chunkAt(chunk), poison) {
		s.port.world.report(ErrTwoOwners, "chunk %#x was written while the kernel had it", chunk)
	}
	return copy(s.chunkAt(chunk)[unix.XDP_PACKET_HEADROOM:], frame)
}

func (s *socket) deliver(chunk uint64, length int, continues bool) {
	part := unix.XDPDesc{Addr: chunk + unix.XDP_PACKET_HEADROOM, Len: uint32(length)}
	if continues {
		part.Options = unix.XDP_PKT_CONTD
	}
	*s.RX.At(s.RX.Producer.Load()) = part
	s.RX.Producer.Add(1)
	s.delivered.push(chunk)
}

// takeDescriptor consumes an entry of the transmit ring, which must have one.
func (s *socket) takeDescriptor() unix.XDPDesc {
	part := *s.TX.At(s.taken)
	s.taken++
	continues := part.Options&unix.XDP_PKT_CONTD != 0
	if part.Len == 0 || part.Addr%afxdp.ChunkSize+uint64(part.Len) > afxdp.ChunkSize || continues && !s.multiBuffer {
		s.port.world.report(ErrBadRing, "the descriptor %+v is invalid", part)
	}
	return part
}

func (s *socket) complete(address uint64) {
	index := s.Completion.Producer.Load()
	if int(index-s.Completion.Consumer.Load()) == len(s.Completion.Entries) {
		s.port.world.report(ErrBadRing, "the completion ring is full")
	}
	*s.Completion.At(index) = address
	s.Completion.Producer.Add(1)
}
