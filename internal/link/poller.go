package link

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
)

// poller sleeps on a link's sockets and a doorbell.
type poller struct {
	state   atomic.Uint32
	watched []unix.PollFd // the doorbell, then the sockets
	timeout unix.Timespec

	// ringing keeps a late wake from writing to a descriptor that close has given back.
	ringing  sync.Mutex
	doorbell int
}

func newPoller() (*poller, error) {
	doorbell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("open an eventfd: %w", err)
	}
	return &poller{doorbell: doorbell, watched: []unix.PollFd{{Fd: int32(doorbell), Events: unix.POLLIN}}}, nil
}

func (p *poller) wait(deadline clock.Instant) {
	if !p.state.CompareAndSwap(awake, asleep) {
		p.state.Store(awake)
		return
	}
	_, err := unix.Ppoll(p.watched, timeoutUntil(deadline, &p.timeout), nil)
	p.state.Store(awake)
	if err != nil { // a signal
		return
	}
	if p.watched[0].Revents != 0 {
		var count [8]byte
		_, _ = unix.Read(p.doorbell, count[:])
	}
	for _, socket := range p.watched[1:] {
		if socket.Revents&unix.POLLERR != 0 {
			// The interface went down. Until the error is read, every poll returns at once.
			_, _ = unix.GetsockoptInt(int(socket.Fd), unix.SOL_SOCKET, unix.SO_ERROR)
		}
	}
}

func (p *poller) wake() {
	if p.state.Swap(woken) != asleep {
		return
	}
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	p.ringing.Lock()
	defer p.ringing.Unlock()
	_, _ = unix.Write(p.doorbell, one[:])
}

func (p *poller) close() {
	p.ringing.Lock()
	defer p.ringing.Unlock()
	unix.Close(p.doorbell)
	p.doorbell = -1
}
