package route

import (
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// settleTime lets the several events of one change arrive before the refresh.
	settleTime = 5 * time.Millisecond
	// restFactor keeps refreshes to a small share of a core, however fast routes change.
	restFactor = 10
)

func (t *kernelTable) readEvents() {
	for {
		messages, _, err := t.events.Receive()
		if err != nil && errors.Is(t.whileOpen(t.catchUp), net.ErrClosed) {
			return
		}
		for _, message := range messages {
			t.handle(message)
		}
	}
}

func (t *kernelTable) handle(message syscall.NetlinkMessage) {
	if kind := message.Header.Type; kind != unix.RTM_NEWNEIGH && kind != unix.RTM_DELNEIGH && kind != unix.RTM_GETNEIGH {
		signal(t.stale)
	} else if entry, err := netlink.NeighDeserialize(message.Data); err == nil {
		// After a failed read, the entry's next event or a reprobe puts it right.
		_ = t.whileOpen(func() error { return t.readNeighbour(nextHop{entry.LinkIndex, addrOf(entry.IP)}) })
	}
}

// catchUp reads everything again after events were lost. It empties the socket first, because until
// then the kernel drops further events without saying so.
func (t *kernelTable) catchUp() (err error) {
	for err == nil || errors.Is(err, unix.ENOBUFS) {
		_, _, err = unix.Recvfrom(t.events.GetFd(), make([]byte, 1), unix.MSG_DONTWAIT)
	}
	signal(t.stale)
	var failures []error
	for next := range t.neighbours {
		failures = append(failures, t.readNeighbour(next))
	}
	return errors.Join(failures...)
}

func (t *kernelTable) refreshWhenStale() {
	for {
		select {
		case <-t.closed:
			return
		case <-t.stale:
		}
		t.sleep(settleTime)
		began := time.Now()
		if t.whileOpen(t.refresh) != nil {
			signal(t.stale)
		}
		t.sleep(min(restFactor*time.Since(began), time.Second))
	}
}

// refresh signals only if an answer has changed: most events are about other interfaces and networks.
func (t *kernelTable) refresh() error {
	devicesChanged, err := t.readDevices()
	if pathsChanged := t.readPaths(); devicesChanged || pathsChanged {
		signal(t.changes)
	}
	return err
}

// sleep ends early when the table is closed.
func (t *kernelTable) sleep(d time.Duration) {
	select {
	case <-t.closed:
	case <-time.After(d):
	}
}
