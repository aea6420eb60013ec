package device

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/route"
)

// OpenLocal starts a device on the memory link, which needs no rights. It answers to 127.0.0.1, ::1 and
// the addresses that the host has now, and reaches nothing else.
func OpenLocal(config Config) (*Device, error) {
	found, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	port := route.Port{
		Name: "lo", MTU: int(bth.MaxMTU) + bth.LinkOverhead, Up: true,
		Addresses: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/8"), netip.MustParsePrefix("::1/128")},
	}
	port.MAC = route.StaticMAC(port.Addresses[0].Addr())
	// Debian gives the host's name the address 127.0.1.1.
	for _, address := range append(found, &net.IPNet{IP: net.IPv4(127, 0, 1, 1), Mask: net.CIDRMask(8, 32)}) {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && !port.Owns(prefix.Addr()) {
			port.Addresses = append(port.Addresses, prefix)
		}
	}
	port.Addresses = slices.Clip(port.Addresses)
	wire, nobody := link.NewMemoryPair(0) // takes the wire's copy of each multicast
	if err := nobody.Close(); err != nil {
		return nil, errors.Join(err, wire.Close())
	}
	return New(wire, localRoutes{route.Static(port)}, config)
}

type localRoutes struct{ route.Table }

func (r localRoutes) Resolve(ctx context.Context, source, destination netip.Addr) (route.Hop, error) {
	hop, err := r.Table.Resolve(ctx, source, destination)
	if err == nil && !hop.Local && !hop.Destination.IsMulticast() {
		return route.Hop{}, fmt.Errorf("%w: %v is another host, and the memory link reaches only this one (start roced serve on an interface)",
			route.ErrNoRoute, destination)
	}
	return hop, err
}
