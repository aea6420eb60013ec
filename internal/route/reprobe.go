package route

import (
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// reprobeSet carries requests away from a caller that must not wait for the kernel.
type reprobeSet struct {
	mu    sync.Mutex
	hops  map[ends]struct{}
	added chan struct{}
}

func (s *reprobeSet) add(e ends) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hops[e] = struct{}{}
	signal(s.added)
}

func (s *reprobeSet) take() map[ends]struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	hops := s.hops
	s.hops = map[ends]struct{}{}
	return hops
}

func (t *kernelTable) Reprobe(hop Hop) { t.reprobes.add(ends{hop.Source, hop.Destination}) }

func (t *kernelTable) checkReprobes() {
	for {
		select {
		case <-t.closed:
			return
		case <-t.reprobes.added:
		}
		for e := range t.reprobes.take() {
			_ = t.whileOpen(func() error { return t.rediscover(e) }) // a reprobe is advice, and nobody awaits it
		}
	}
}

// rediscover empties the kernel's entry and has it ask the whole link. Left to itself, the kernel would
// first probe the old MAC for seconds, which is longer than a QP's retries last.
func (t *kernelTable) rediscover(e ends) error {
	p, err := t.path(e)
	n := t.neighbours[p.next]
	if err != nil || n == nil || time.Since(n.reprobed) < askInterval {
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
