package route

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	// neighbourTimeout covers the kernel's default of three requests, a second apart.
	neighbourTimeout = 3 * time.Second
	// askInterval is the least time between our requests about one neighbour.
	askInterval = time.Second

	usableStates = unix.NUD_REACHABLE | unix.NUD_STALE | unix.NUD_DELAY | unix.NUD_PROBE | unix.NUD_PERMANENT | unix.NUD_NOARP
)

// A nextHop is an address on the link of the device with that index.
type nextHop struct {
	device int
	addr   netip.Addr
}

func (h nextHop) family() int {
	if h.addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// A neighbour is an entry of the kernel's that Resolve has needed. It is dropped when the kernel's is,
// so the kernel's limits bound their number.
type neighbour struct {
	mac   MAC
	known bool
	// reported says that a Resolve has ended on this entry, so that a change is worth a signal.
	reported        bool
	asked, reprobed time.Time
	// news is closed and replaced when mac or known changes.
	news chan struct{}
}

// neighbourMAC returns the next hop's MAC or, if it is worth waiting for, a channel that announces news.
func (t *kernelTable) neighbourMAC(ctx context.Context, next nextHop, deadline time.Time) (MAC, <-chan struct{}, error) {
	n := t.neighbours[next]
	if n == nil {
		n = &neighbour{news: make(chan struct{})}
		t.neighbours[next] = n
	}
	if !n.known && time.Since(n.asked) >= askInterval {
		n.asked = time.Now()
		if err := t.discover(next, n); err != nil {
			delete(t.neighbours, next)
			return MAC{}, nil, err
		}
	}
	if !n.known && ctx.Err() == nil && time.Now().Before(deadline) {
		return MAC{}, n.news, nil
	}
	if n.known || ctx != NoWait { // whoever would not wait asks again
		n.reported = true
	}
	switch {
	case n.known:
		return n.mac, nil, nil
	case ctx.Err() != nil:
		return MAC{}, nil, fmt.Errorf("%w: stopped waiting for %v: %w", ErrNoNeighbour, next.addr, ctx.Err())
	default:
		return MAC{}, nil, fmt.Errorf("%w: nothing from %v on %s in %v (check the address and that the peer is up)",
			ErrNoNeighbour, next.addr, t.port.Load().Name, t.scale.Stretch(neighbourTimeout))
	}
}

// discover takes the kernel's entry if it is usable, and otherwise has the kernel ask.
func (t *kernelTable) discover(next nextHop, n *neighbour) error {
	entry, err := t.getNeighbour(next)
	if err == nil && usable(entry) {
		t.record(n, entry)
	} else if err == nil {
		err = t.setNeighbour(next, unix.NTF_USE)
	}
	switch {
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w: ask for %v: %w (grant CAP_NET_ADMIN)", ErrNoNeighbour, next.addr, err)
	case errors.Is(err, unix.ENOBUFS):
		return fmt.Errorf("%w: ask for %v: %w (raise the neighbour table's gc_thresh3)", ErrNoNeighbour, next.addr, err)
	case err != nil:
		return fmt.Errorf("%w: ask for %v: %w", ErrNoNeighbour, next.addr, err)
	}
	return nil
}

// readNeighbour brings one entry up to date, if it is of interest.
func (t *kernelTable) readNeighbour(next nextHop) error {
	n := t.neighbours[next]
	if n == nil {
		return nil
	}
	entry, err := t.getNeighbour(next)
	if err != nil {
		return err
	}
	t.record(n, entry)
	if entry == nil {
		close(n.news)
		delete(t.neighbours, next)
	}
	return nil
}

// record keeps the last MAC while the kernel is still asking, so that a reprobe interrupts nobody.
func (t *kernelTable) record(n *neighbour, entry *netlink.Neigh) {
	switch {
	case usable(entry) && (!n.known || n.mac != MAC(entry.HardwareAddr)):
		n.mac, n.known = MAC(entry.HardwareAddr), true
	case n.known && (entry == nil || entry.State&unix.NUD_FAILED != 0):
		n.known, n.asked = false, time.Time{}
	default:
		return
	}
	close(n.news)
	n.news = make(chan struct{})
	if n.reported {
		signal(t.changes)
	}
}

func usable(entry *netlink.Neigh) bool {
	return entry != nil && entry.State&usableStates != 0 && len(entry.HardwareAddr) == len(MAC{})
}

// getNeighbour returns nil if the kernel has no entry.
func (t *kernelTable) getNeighbour(next nextHop) (*netlink.Neigh, error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETNEIGH, 0)
	request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: t.raw}
	request.AddData(&netlink.Ndmsg{Family: uint8(next.family()), Index: uint32(next.device)})
	request.AddData(nl.NewRtAttr(unix.NDA_DST, next.addr.AsSlice()))
	answers, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNEIGH)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) {
		return nil, nil
	} else if err != nil || len(answers) == 0 {
		return nil, err
	}
	return netlink.NeighDeserialize(answers[0])
}

// setNeighbour with NTF_USE starts discovery, as a packet would. With no flags it empties the entry.
// Either ends a permanent entry's permanence, so callers look first.
func (t *kernelTable) setNeighbour(next nextHop, flags int) error {
	return t.netlink.NeighSet(&netlink.Neigh{
		LinkIndex: next.device, Family: next.family(), IP: next.addr.AsSlice(), State: unix.NUD_NONE, Flags: flags,
	})
}
