package route

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
)

// kernelTable caches the kernel's answers. An event is only a hint to ask again, so one that comes late
// or out of order does no harm.
type kernelTable struct {
	index        int
	kernelSends  bool
	scale        clock.Scale
	port         atomic.Pointer[Port]
	events       *nl.NetlinkSocket
	changes      chan struct{}
	stale        chan struct{}
	reprobes     sync.Map // a set of ends, from callers that must not wait for the kernel
	reprobeAdded chan struct{}
	closed       chan struct{}
	workers      sync.WaitGroup

	// mu covers each request together with the recording of its answer. Port and Reprobe never take it,
	// because the kernel can sit on a request for as long as a driver takes to reset.
	mu      sync.Mutex
	netlink *netlink.Handle
	// raw is for the request that Handle lacks: reading a single neighbour.
	raw        *nl.SocketHandle
	devices    []device
	paths      map[ends]path
	lostPaths  bool
	neighbours map[nextHop]*neighbour
}

// Open follows the named interface in the calling thread's network namespace; the Table then works from
// any goroutine. Asking for neighbours needs CAP_NET_ADMIN. A removed interface stays down for good, even
// if another takes its name.
func Open(name string) (Table, error) { return OpenScaled(name, 1) }

// OpenScaled is Open for neighbours that are slow. The kernel gives up on one after seconds, and is then told to ask again.
func OpenScaled(name string, scale clock.Scale) (Table, error) { return open(name, false, scale) }

// OpenForSocket is Open for packets that the kernel sends from a socket on the interface. It needs no capability:
// a Hop has no NextMAC, since the kernel finds the neighbour. VLAN devices are left out.
func OpenForSocket(name string) (Table, error) { return open(name, true, 1) }

func open(name string, kernelSends bool, scale clock.Scale) (Table, error) {
	t := &kernelTable{
		kernelSends:  kernelSends,
		scale:        scale,
		changes:      make(chan struct{}, 1),
		stale:        make(chan struct{}, 1),
		reprobeAdded: make(chan struct{}, 1),
		closed:       make(chan struct{}),
		paths:        map[ends]path{},
		neighbours:   map[nextHop]*neighbour{},
	}
	err := t.openSockets()
	if err != nil {
		err = fmt.Errorf("open netlink: %w", err)
	} else if t.index, err = findInterface(t.netlink, name); err == nil {
		_, err = t.readDevices()
	}
	if err != nil {
		t.closeSockets()
		return nil, err
	}
	t.workers.Go(t.readEvents)
	t.workers.Go(t.refreshWhenStale)
	t.workers.Go(t.checkReprobes)
	return t, nil
}

func (t *kernelTable) openSockets() (err error) {
	t.events, err = nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK, unix.RTNLGRP_NEIGH, unix.RTNLGRP_NEXTHOP,
		unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE,
		unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE)
	if err != nil {
		return err
	}
	if t.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return err
	}
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_ROUTE)
	if err == nil {
		t.raw = &nl.SocketHandle{Socket: socket}
	}
	return err
}

func (t *kernelTable) closeSockets() {
	if t.events != nil {
		t.events.Close()
	}
	if t.netlink != nil {
		t.netlink.Close()
	}
	if t.raw != nil {
		t.raw.Close()
	}
}

// whileOpen runs f under the lock. It refuses after Close, when the Handle would fall back on whatever
// namespace the thread is in.
func (t *kernelTable) whileOpen(f func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	select {
	case <-t.closed:
		return fmt.Errorf("routes of %s: %w", t.port.Load().Name, net.ErrClosed)
	default:
		return f()
	}
}

func (t *kernelTable) Port() Port { return t.port.Load().clone() }

func (t *kernelTable) Changes() <-chan struct{} { return t.changes }

func (t *kernelTable) Close() error {
	_ = t.whileOpen(func() error { // closing twice is harmless
		close(t.closed)
		t.closeSockets()
		return nil
	})
	t.workers.Wait()
	return nil
}

func (t *kernelTable) Resolve(ctx context.Context, source, destination netip.Addr) (Hop, error) {
	deadline := time.Now().Add(t.scale.Stretch(neighbourTimeout))
	for {
		var hop Hop
		var news <-chan struct{}
		err := t.whileOpen(func() error {
			p, err := t.path(ends{source, destination})
			hop = p.hop
			if err == nil && p.next.addr.IsValid() && !t.kernelSends {
				hop.NextMAC, news, err = t.neighbourMAC(ctx, p.next, deadline)
			}
			return err
		})
		if err != nil {
			return Hop{}, err
		} else if news == nil {
			return hop, nil
		}
		select {
		case <-news:
		case <-t.closed:
		case <-ctx.Done():
		case <-time.After(min(askInterval, time.Until(deadline))):
		}
	}
}

// signal leaves a token in a channel of capacity one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
