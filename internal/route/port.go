package route

import (
	"fmt"
	"net/netip"
	"slices"
)

// plain returns an address in the form that Port and Hop hold.
func plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// Owns reports whether addr is one of the port's addresses.
func (p Port) Owns(addr netip.Addr) bool {
	addr = plain(addr)
	return slices.ContainsFunc(p.Addresses, func(own netip.Prefix) bool { return own.Addr() == addr })
}

func (p Port) clone() Port {
	p.Addresses = slices.Clone(p.Addresses)
	return p
}

// startHop checks the two ends and fills in what needs no route. Source stays zero if it is the route's
// to choose.
func (p Port) startHop(source, destination netip.Addr) (Hop, error) {
	source, destination = plain(source), plain(destination)
	if source.IsUnspecified() {
		source = netip.Addr{}
	}
	switch {
	case !destination.IsValid() || destination.IsUnspecified() || destination == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return Hop{}, fmt.Errorf("%w: %v is neither a host nor a multicast group", ErrNoRoute, destination)
	case source.IsValid() && !p.Owns(source):
		return Hop{}, fmt.Errorf("%w: %s has %v, not %v", ErrNoSource, p.Name, p.Addresses, source)
	case source.IsValid() && source.Is4() != destination.Is4():
		return Hop{}, fmt.Errorf("%w: %v and %v are of different IP versions", ErrNoRoute, source, destination)
	case !p.firstAddressLike(destination).IsValid():
		return Hop{}, fmt.Errorf("%w: %s has no address of the same IP version as %v (add one with `ip address add`)",
			ErrNoSource, p.Name, destination)
	}
	hop := Hop{Source: source, Destination: destination, SourceMAC: p.MAC, MTU: p.MTU}
	if p.Owns(destination) {
		hop.Local, hop.NextMAC = true, p.MAC
		if !source.IsValid() {
			hop.Source = destination
		}
	}
	return hop, nil
}

// firstAddressLike returns the port's first address of addr's IP version, or the zero address.
func (p Port) firstAddressLike(addr netip.Addr) netip.Addr {
	for _, own := range p.Addresses {
		if own.Addr().Is4() == addr.Is4() {
			return own.Addr()
		}
	}
	return netip.Addr{}
}
