package link

import (
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/link/mode"
)

var errClosed = errors.New("the link is closed")

// interfaceLink is a Link on a network interface. Beside the loop, a goroutine of its own watches it.
type interfaceLink struct {
	packetPath
	config Config
	iface  mode.Interface
	locks  *portLocks
	info   atomic.Pointer[Info]
	missed atomic.Uint64
	closed bool

	// xdp is nil unless the link began on that backend. Its program stays attached until Close.
	xdp *afxdp.Device
	// steering guards the claims of xdp, which has none once another backend has taken over.
	steering sync.Mutex
	passing  bool

	moved, reclaimed chan struct{}
	stop, stopped    chan struct{}
}

func (l *interfaceLink) Info() Info { return *l.info.Load() }

func (l *interfaceLink) publish(b backend, m mode.Mode, reason string) {
	info := Info{Backend: m.Backend(), Mode: string(m), Reason: reason, Queues: l.iface.Queues, Moved: l.moved}
	b.describe(&info)
	l.info.Store(&info)
}

func (l *interfaceLink) Claim(addresses []netip.Addr) error {
	if l.closed {
		return errClosed
	}
	l.steering.Lock()
	defer l.steering.Unlock()
	if l.xdp != nil && !l.passing {
		if err := l.xdp.Claim(addresses); err != nil {
			return err
		}
		// What was passed before its address was claimed must not be held against the program.
		l.countMissed()
	}
	err := l.locks.claim(addresses)
	select {
	case l.reclaimed <- struct{}{}:
	default:
	}
	return err
}

// stopSteering has the XDP program leave every frame to the host from now on.
func (l *interfaceLink) stopSteering() error {
	l.steering.Lock()
	defer l.steering.Unlock()
	l.passing = true
	return l.xdp.Claim(nil)
}

func (l *interfaceLink) countMissed() (wronglyPassed uint64) {
	all, wronglyPassed := l.locks.missed()
	l.missed.Add(all)
	return wronglyPassed
}

func (l *interfaceLink) Drops() drop.Link {
	drops := l.earlier.Plus(drop.Link{RxMissed: l.missed.Load()})
	if l.closed {
		return drops
	}
	return drops.Plus(l.drops())
}

// Close frees the port last, so that it stays locked until the interface is free.
func (l *interfaceLink) Close() (err error) {
	if l.closed {
		return nil
	}
	close(l.stop)
	<-l.stopped
	l.closed, l.earlier = true, l.earlier.Plus(l.drops())
	if next := l.successor.Load(); next != nil {
		err = next.backend.close()
	}
	if _, onXDP := l.backend.(xdpBackend); l.xdp != nil && !onXDP {
		err = errors.Join(err, l.xdp.Close())
	}
	err = errors.Join(err, l.close())
	l.poller.close()
	l.locks.close()
	return err
}
