package link

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/drop"
)

// backend moves an interface's frames. Its exported methods are as in Link.
type backend interface {
	Reserve(size int) []byte
	Commit(size, header, stride int)
	Flush() (pending bool)
	Receive(frames []Frame) int
	Backlog() (waiting, capacity int)

	// describe fills in the limits.
	describe(*Info)
	// prepareToSleep gives back what Receive lent. If no frame is known to wait, the sockets that it appends
	// show the next.
	prepareToSleep(watched []unix.PollFd) (_ []unix.PollFd, idle bool)
	drops() drop.Link
	close() error
}

// packetPath is the part of a link on an interface that the loop runs.
type packetPath struct {
	backend
	poller *poller
	// earlier are the drops of backends that are no longer in use.
	earlier drop.Link
	// successor is offered by another goroutine. Receive takes it once the present backend is empty.
	successor atomic.Pointer[handover]
}

type handover struct {
	backend backend
	taken   chan struct{}
}

func (p *packetPath) Receive(frames []Frame) int {
	n := p.backend.Receive(frames)
	if n > 0 || p.successor.Load() == nil {
		return n
	}
	next := p.successor.Swap(nil)
	p.earlier = p.earlier.Plus(p.drops())
	p.backend = next.backend
	close(next.taken)
	return p.backend.Receive(frames)
}

func (p *packetPath) Wait(deadline clock.Instant) {
	var idle bool
	p.poller.watched, idle = p.prepareToSleep(p.poller.watched[:1])
	if idle && p.successor.Load() == nil {
		p.poller.wait(deadline)
	}
}

func (p *packetPath) Wake() { p.poller.wake() }
