package route

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// maxPaths bounds the cache, which starts afresh when it is full.
const maxPaths = 1 << 14

// ends are Resolve's arguments.
type ends struct{ source, destination netip.Addr }

// A path is a hop short of its neighbour's MAC. The zero path records that there was none.
type path struct {
	hop Hop
	// next is zero if the hop needs no neighbour.
	next nextHop
}

func (t *kernelTable) path(e ends) (path, error) {
	if p := t.paths[e]; p != (path{}) {
		return p, nil
	}
	if len(t.paths) >= maxPaths {
		clear(t.paths)
		t.lostPaths = true
	}
	p, err := t.findPath(e)
	t.paths[e] = p
	return p, err
}

// readPaths looks every path up again, and reports whether an earlier answer may no longer hold.
func (t *kernelTable) readPaths() (changed bool) {
	changed, t.lostPaths = t.lostPaths, false
	for e, old := range t.paths {
		t.paths[e], _ = t.findPath(e) // Resolve reports the error, since it never trusts a zero path
		changed = changed || t.paths[e] != old
	}
	return changed
}

func (t *kernelTable) findPath(e ends) (path, error) {
	port := t.port.Load()
	if len(t.devices) == 0 {
		return path{}, fmt.Errorf("%w: %s has been removed", ErrNoRoute, port.Name)
	}
	if !port.Up && !port.Owns(e.destination) {
		return path{}, fmt.Errorf("%w: %s is down or has no carrier (check `ip link` and the cable)", ErrNoRoute, port.Name)
	}
	hop, err := port.startHop(e.source, e.destination)
	if err != nil || hop.Local {
		return path{hop: hop}, err
	}
	for _, d := range t.candidates(hop, e.destination.Zone()) {
		if route, ok := t.routeThrough(d, hop); ok {
			return pathBy(*port, d, route, hop)
		}
	}
	return path{}, fmt.Errorf("%w: %s has no unicast route to %v (add one with `ip route add`)",
		ErrNoRoute, port.Name, hop.Destination)
}

// candidates returns the devices that a hop may leave by, the best first.
func (t *kernelTable) candidates(hop Hop, zone string) []device {
	devices := slices.DeleteFunc(slices.Clone(t.devices), func(d device) bool {
		return !d.Up || zone != "" && zone != d.Name && zone != strconv.Itoa(d.index)
	})
	if len(devices) < 2 {
		return devices
	}
	best := slices.IndexFunc(devices, func(d device) bool { return d.Owns(hop.Source) })
	// Every device has a route to groups and link-local addresses, so there the source decides.
	if !hop.Destination.IsMulticast() && !hop.Destination.IsLinkLocalUnicast() {
		if route, ok := t.getRoute(hop.Destination, netlink.RouteGetOptions{SrcAddr: hop.Source.AsSlice()}); ok {
			best = slices.IndexFunc(devices, func(d device) bool { return d.index == route.LinkIndex })
		}
	}
	if best > 0 {
		devices[0], devices[best] = devices[best], devices[0]
	}
	return devices
}

func (t *kernelTable) routeThrough(d device, hop Hop) (netlink.Route, bool) {
	options := netlink.RouteGetOptions{OifIndex: d.index, SrcAddr: hop.Source.AsSlice()}
	route, ok := t.getRoute(hop.Destination, options)
	if ok && route.LinkIndex != d.index && hop.Source.Is6() {
		// Given a source, IPv6 takes the device as a mere preference.
		options.SrcAddr = nil
		route, ok = t.getRoute(hop.Destination, options)
	}
	if !ok || route.LinkIndex != d.index {
		return route, false
	}
	if hop.Destination.IsMulticast() {
		return route, true
	}
	if hop.Destination.Is4() {
		// Given a device, IPv4 assumes that whatever has no route is on the link. Ask for the table's entry.
		options.FIBMatch = true
		_, ok = t.getRoute(hop.Destination, options)
	}
	return route, ok && route.Type == unix.RTN_UNICAST
}

// getRoute treats every refusal alike: each kind of route that rejects has an errno of its own.
func (t *kernelTable) getRoute(destination netip.Addr, options netlink.RouteGetOptions) (netlink.Route, bool) {
	routes, err := t.netlink.RouteGetWithOptions(destination.AsSlice(), &options)
	if err != nil || len(routes) == 0 {
		return netlink.Route{}, false
	}
	return routes[0], true
}

// pathBy completes a hop that leaves by the route and its device.
func pathBy(port Port, d device, route netlink.Route, hop Hop) (path, error) {
	hop.SourceMAC, hop.VLAN, hop.MTU = d.MAC, d.vlan, min(d.MTU, cmp.Or(route.MTU, d.MTU))
	hop.Source = cmp.Or(hop.Source, addrOf(route.Src))
	if !port.Owns(hop.Source) {
		// The kernel may borrow another interface's address, but the answers to that would not reach us.
		hop.Source = d.firstAddressLike(hop.Destination)
	}
	if !hop.Source.IsValid() {
		return path{}, fmt.Errorf("%w: the route to %v leaves by %s, which has no address of that IP version",
			ErrNoSource, hop.Destination, d.Name)
	}
	if hop.Destination.IsMulticast() {
		hop.NextMAC = groupMAC(hop.Destination)
		return path{hop: hop}, nil
	}
	gateway := addrOf(route.Gw)
	if via, ok := route.Via.(*netlink.Via); ok {
		gateway = addrOf(via.Addr)
	}
	return path{hop, nextHop{d.index, cmp.Or(gateway, hop.Destination)}}, nil
}
