package route

import (
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func (t *kernelTable) Reprobe(hop Hop) {
	if t.kernelSends {
		return // it sees the traffic, and probes by itself
	}
	t.reprobes.Store(ends{hop.Source, hop.Destination}, nil)
	signal(t.reprobeAdded)
}

func (t *kernelTable) checkReprobes() {
	for {
		select {
		case <-t.closed:
			return
		case <-t.reprobeAdded:
		}
		for e := range t.reprobes.Range {
			t.reprobes.Delete(e)
			_ = t.whileOpen(func() error { return t.rediscover(e.(ends)) }) // a reprobe is advice, and nobody awaits it
		}
	}
}

// rediscover empties the kernel's entry and has it ask the whole link. Left to itself, the kernel would
// first probe the old MAC for seconds, which is longer than a QP's retries last.
func (t *kernelTable) rediscover(e ends) error {
	p, err := t.path(e)
	n := t.neighbours[p.next]
	if err != nil || n == nil || time.Since(n.reprobed) < t.scale.Stretch(askInterval) {
		return err
	}
	n.reprobed = time.Now()
	entry, err := t.getNeighbour(p.next)
	if err != nil || administered(entry) {
		return err
	}
	if usable(entry) {
		if err := t.setNeighbour(p.next, 0); err != nil {
			return err
		}
	}
	return t.setNeighbour(p.next, unix.NTF_USE)
}

// administered reports whether an entry belongs to the operator or to a routing daemon.
func administered(entry *netlink.Neigh) bool {
	return entry != nil && (entry.State&(unix.NUD_PERMANENT|unix.NUD_NOARP) != 0 ||
		entry.Flags&unix.NTF_EXT_LEARNED != 0 || entry.FlagsExt != 0)
}
