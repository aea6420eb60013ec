package ibcm

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"syscall"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// Ports that nobody chose come from Linux's default range.
const (
	firstUnprivileged = 1024
	firstEphemeral    = 32768
	ephemeralPorts    = 61000 - firstEphemeral
)

// ErrNoDestination is for the zero address.
var ErrNoDestination = refuse(syscall.EINVAL, "the destination has no address")

func plain(address netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(address.Addr().Unmap().WithZone(""), address.Port())
}

// Bind takes a port. Port zero is a free one. The address is one of the device's or unspecified; [::] and
// the zero address stand for both IP versions. A loopback address takes requests from this device alone.
func (id *ID) Bind(address netip.AddrPort) error {
	return id.in(idle, "bind", func(clock.Instant) error { return id.bind(plain(address)) })
}

func (id *ID) bind(address netip.AddrPort) error {
	m, addr, port := id.m, address.Addr(), address.Port()
	if !addr.IsValid() {
		addr = netip.IPv6Unspecified()
	}
	switch {
	case id.bound:
		return refuse(syscall.EINVAL, "the ID is already bound to %v", id.local)
	case !addr.IsUnspecified() && !addr.IsLoopback() && !m.port.Owns(addr):
		return refuse(syscall.EADDRNOTAVAIL, "%v is not an address of the device's interface", addr)
	case port == 0:
		port = m.freePort(id.space)
		if port == 0 {
			return refuse(syscall.EADDRNOTAVAIL, "all %d ephemeral ports are in use: close some connections", ephemeralPorts)
		}
	case port < firstUnprivileged && !id.client.privileged:
		return refuse(syscall.EACCES, "port %d needs root or the daemon's user: take one from %d up", port, firstUnprivileged)
	}
	local := netip.AddrPortFrom(addr, port)
	if err := id.checkSharing(local, id.settings.ReuseAddress); err != nil {
		return err
	}
	id.local, id.bound = local, true
	m.ports[id.service()] = append(m.ports[id.service()], id)
	return nil
}

func (id *ID) service() uint64 { return id.space.Service(id.local.Port()) }

func (m *Manager) freePort(space mad.Space) uint16 {
	start := m.port.Random() % ephemeralPorts
	for i := range uint32(ephemeralPorts) {
		if port := uint16(firstEphemeral + (start+i)%ephemeralPorts); m.ports[space.Service(port)] == nil {
			return port
		}
	}
	return 0
}

func (id *ID) checkSharing(local netip.AddrPort, reuse bool) error {
	for _, other := range id.m.ports[id.space.Service(local.Port())] {
		if other == id || reuse && other.settings.ReuseAddress && other.state != listening {
			continue
		}
		if covers(local.Addr(), &id.settings, other.local.Addr()) || covers(other.local.Addr(), &other.settings, local.Addr()) {
			return refuse(syscall.EADDRINUSE, "%v port %v is in use", id.space, other.local)
		}
	}
	return nil
}

// covers reports whether an ID that is bound to one address answers for another.
func covers(bound netip.Addr, s *Settings, addr netip.Addr) bool {
	if !bound.IsUnspecified() {
		return bound == addr
	}
	return bound.Is4() == addr.Is4() || bound.Is6() && !s.OnlyIPv6
}

func (id *ID) unbind() {
	if !id.bound {
		return
	}
	id.bound = false
	ports, service := id.m.ports, id.service()
	if ports[service] = slices.DeleteFunc(ports[service], func(other *ID) bool { return other == id }); len(ports[service]) == 0 {
		delete(ports, service)
	}
}

// Listen takes requests for the bound port, or for a free one. Beyond a backlog of requests that the
// program has not taken yet, more are dropped and come again. Zero, or more than MaxBacklog, is MaxBacklog.
func (id *ID) Listen(backlog int) error {
	return id.do(func(now clock.Instant) error {
		if id.state != idle && id.state != listening {
			return id.wrongState("listen")
		}
		if !id.bound {
			if err := id.bind(netip.AddrPortFrom(netip.IPv4Unspecified(), 0)); err != nil {
				return err
			}
		}
		if err := id.checkSharing(id.local, false); err != nil {
			return err
		}
		id.state, id.backlog = listening, backlog
		if backlog <= 0 || backlog > MaxBacklog {
			id.backlog = MaxBacklog
		}
		id.m.releaseEarly(now, func(r *earlyRequest) bool { return r.service == id.service() })
		return nil
	})
}

// requests returns a listener's that have not been taken.
func (id *ID) requests() (waiting []*ID) {
	if id.waiting == 0 {
		return nil
	}
	for element := id.channel.events.Front(); element != nil; element = element.Next() {
		if e := element.Value.(*Event); e.Listener == id {
			waiting = append(waiting, e.ID)
		}
	}
	return waiting
}

func (id *ID) leaveBacklog() {
	if id.listener != nil {
		id.listener.waiting--
		id.client.waiting--
		id.listener = nil
	}
}

// Resolve binds the ID, unless it is bound, and finds the way to a peer, which may mean waiting a few
// seconds for the neighbour. The source may be zero.
func (id *ID) Resolve(ctx context.Context, source, destination netip.AddrPort) error {
	finish, err := id.BeginResolve(source, destination, false)
	if err != nil {
		return err
	}
	return finish(ctx)
}

// BeginResolve is the part of Resolve that does not wait; finish is the rest. With announce, the outcome
// is an event too.
func (id *ID) BeginResolve(source, destination netip.AddrPort, announce bool) (finish func(context.Context) error, err error) {
	to := rdma.Address{Destination: ownIfLoopback(id.m.port.Port(), destination.Addr().Unmap())}
	err = id.in(idle, "resolve an address", func(clock.Instant) error {
		if !to.Destination.IsValid() {
			return ErrNoDestination
		}
		if err := id.roomForEvent(); err != nil {
			return err
		}
		if !id.bound {
			if err := id.bind(plain(source)); err != nil {
				return err
			}
		}
		id.state, to.Source = resolving, id.local.Addr()
		if to.Source.IsLoopback() {
			to.Source = ownIfLoopback(id.m.port.Port(), to.Source)
		}
		return nil
	})
	return func(ctx context.Context) error {
		hop, failure := id.m.port.Resolve(ctx, to)
		return errors.Join(failure, id.in(resolving, "resolve an address", func(clock.Instant) error {
			e := Event{Kind: AddressResolved}
			if failure != nil {
				id.state, e = idle, Event{Kind: AddressError, Status: -int32(errnoOfRoute(failure))}
				e.Params.Private = []byte(failure.Error())
			} else {
				id.state, id.hop = resolved, hop
				id.local = netip.AddrPortFrom(hop.Source, id.local.Port())
				id.remote = netip.AddrPortFrom(hop.Destination, destination.Port())
			}
			if announce {
				id.report(e)
			}
			return nil
		}))
	}, err
}

// ownIfLoopback turns an address that means "this host" into one that the device answers to.
func ownIfLoopback(port route.Port, addr netip.Addr) netip.Addr {
	if !addr.IsLoopback() && !addr.IsUnspecified() || port.Owns(addr) {
		return addr
	}
	for _, own := range port.Addresses {
		if own.Addr().Is4() == addr.Is4() {
			return own.Addr()
		}
	}
	return addr
}

func errnoOfRoute(err error) syscall.Errno {
	switch {
	case errors.Is(err, route.ErrNoNeighbour):
		return syscall.ETIMEDOUT
	case errors.Is(err, route.ErrNoSource):
		return syscall.EADDRNOTAVAIL
	}
	return syscall.ENETUNREACH
}

// AnnounceRoute raises RouteResolved. On RoCE, Resolve has done all the work.
func (id *ID) AnnounceRoute() error {
	return id.in(resolved, "resolve a route", func(clock.Instant) error {
		if err := id.roomForEvent(); err != nil {
			return err
		}
		id.report(Event{Kind: RouteResolved})
		return nil
	})
}

// Join raises Joined, with the Q_Key and the QPN for sending to a multicast group. RoCE has no subnet
// manager to ask: what receives the group is a queue pair that is attached to it.
func (id *ID) Join(group netip.Addr) error {
	return id.do(func(clock.Instant) error {
		switch {
		case id.transport != bth.UD || !id.bound || !id.m.port.Owns(id.local.Addr()):
			return refuse(syscall.EINVAL, "only a UD ID that is bound to one of the device's addresses can join a group")
		case !group.IsMulticast():
			return refuse(syscall.EINVAL, "%v is not a multicast address", group)
		}
		if err := id.roomForEvent(); err != nil {
			return err
		}
		id.report(Event{Kind: Joined, Group: group.Unmap(), Params: Params{QPN: bth.MulticastQPN, QKey: id.attributes.QKey}})
		return nil
	})
}
