package client

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// streamNap lets packets gather, since each wake-up costs the engine a system call.
const streamNap = 100 * time.Microsecond

// stream moves a peer's WRITEs from the daemon's ring into a backing.
type stream struct {
	object
	ring    *queue.Stream
	backing mr.Backing
	woken   chan struct{}
	stop    chan struct{}
	stopped chan struct{}
	failure error
}

func (pd *domain) RegisterBacking(backing mr.Backing, start, length uint64, access mr.Access) (*rdma.Region, error) {
	if access&^(mr.LocalWrite|mr.RemoteWrite|mr.ZeroBased) != 0 {
		return nil, fmt.Errorf("on the daemon's device a backing takes only a peer's WRITEs: %w", errors.ErrUnsupported)
	}
	d := pd.device
	var reply protocol.Region
	request := protocol.Register{Domain: pd.name.Number, Source: protocol.SourceStream, Access: uint32(access), Length: length, Start: start}
	if err := pd.call(protocol.CallRegister, request, &reply); err != nil {
		return nil, err
	}
	s := &stream{
		object: object{device: d, name: reply.Object}, ring: queue.StreamAt(d.place(reply.Stream)), backing: backing,
		woken: make(chan struct{}, 1), stop: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	d.await(protocol.EventStream, s.name.Number, func() { rdma.Offer(s.woken, struct{}{}) })
	go s.pump()
	return &rdma.Region{Key: reply.Key, Addr: reply.Start, Closer: s}, nil
}

func (s *stream) pump() {
	defer close(s.stopped)
	for s.failure == nil {
		last := len(s.stop) > 0
		moved := s.drain()
		switch {
		case last:
			return
		case moved || !s.ring.RequestWakeup():
			sleep(streamNap)
			continue
		}
		select {
		case <-s.woken:
		case <-s.stop:
			rdma.Offer(s.stop, struct{}{})
		case <-s.device.gone:
			rdma.Offer(s.stop, struct{}{})
		}
	}
}

// drain leaves in the ring what a busy backing refuses. Once that is full, the daemon holds the peer back.
func (s *stream) drain() (moved bool) {
	for range s.ring.Len() {
		payload, offset, _ := s.ring.Peek()
		if err := s.backing.Write(payload, uint64(offset), true); err != nil {
			if !errors.Is(err, mr.ErrNotReady) {
				s.failure = err
			}
			break
		}
		s.ring.Pop()
		moved = true
	}
	return moved
}

// Close refuses further WRITEs, and then gives the backing what has arrived. If the backing is not ready for
// all of that, the error is mr.ErrNotReady.
func (s *stream) Close() error {
	if err := s.call(protocol.CallSealStream, s.name, nil); err != nil && !errors.Is(err, ErrGone) && !errors.Is(err, unix.ENODEV) {
		return err
	}
	rdma.Offer(s.stop, struct{}{})
	<-s.stopped
	s.device.await(protocol.EventStream, s.name.Number, nil)
	if left := s.ring.Len(); left > 0 && s.failure == nil {
		s.failure = fmt.Errorf("%d packets that the peer has written are lost: %w", left, mr.ErrNotReady)
	}
	return errors.Join(s.failure, s.object.Close())
}
