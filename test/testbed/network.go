// Package testbed runs programs against each other in network namespaces: roced, and Soft-RoCE's code
// from test/rxepeer. Everything ends with the test that made it, and any failure ends the test.
//
// A package that uses it calls Main from its TestMain.
package testbed

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/testenv"
)

// Interface is the name of each end host's one interface.
const Interface = "wire"

// Options shape a network. The zero value is a veth pair with link MTU 1500.
type Options struct {
	// MTU is the link MTU: 1500 carries path MTU 1024, and 4200 carries 4096.
	MTU int
	// Queues is the number of receive and transmit queues on each interface.
	Queues int
	// Routed puts the hosts on different subnets, with a router between them.
	Routed bool
	// Offloads leaves veth's checksum and segmentation offloads on, so that trains cross whole. Without
	// it the links carry what a cable would, which rxepeer and Capture need.
	Offloads bool
	// Bottleneck, unless zero, is the port to each host of a switch between them, or of the router.
	Bottleneck netlab.Bottleneck
	// Lossless is for a test that cannot bear a loss that it did not plan. The port that the flag -bottleneck adds
	// then has a buffer too deep to overflow.
	Lossless bool
}

// Network is two hosts that reach each other over IPv4 and IPv6.
type Network struct {
	A, B *Host
	// Router is nil unless the network is routed. It has no addresses in its fields.
	Router *Host

	between *netlab.Host // the switch or the router
}

// Host is a namespace in a Network.
type Host struct {
	*netlab.Host
	IPv4, IPv6 netip.Addr

	t    testing.TB
	name string
}

// New builds a network for the length of the test. It needs root.
func New(t testing.TB, options Options) *Network {
	t.Helper()
	testenv.NeedRoot(t)
	n := &Network{A: newHost(t, "A"), B: newHost(t, "B")}
	a := n.A.end("192.0.2.1", "2001:db8::1")
	if !options.Routed {
		if b := n.B.end("192.0.2.2", "2001:db8::2"); options.port() == (netlab.Bottleneck{}) {
			connect(t, a, b, options)
		} else {
			n.connectThroughSwitch(a, b, options)
		}
		return n
	}
	n.Router = newHost(t, "router")
	n.between = n.Router.Host
	must(t, n.Router.Sysctl("ipv4/ip_forward", "1"))
	must(t, n.Router.Sysctl("ipv6/conf/all/forwarding", "1"))
	n.attach(n.A, a, "192.0.2.254", "2001:db8::fe", options)
	n.attach(n.B, n.B.end("198.51.100.2", "2001:db8:1::2"), "198.51.100.254", "2001:db8:1::fe", options)
	return n
}

// IP returns the host's address in one family.
func (h *Host) IP(ipv6 bool) netip.Addr {
	if ipv6 {
		return h.IPv6
	}
	return h.IPv4
}

func newHost(t testing.TB, name string) *Host {
	t.Helper()
	host, err := netlab.NewHost()
	must(t, err)
	t.Cleanup(func() { host.Close() })
	return &Host{Host: host, t: t, name: name}
}

func (h *Host) end(ipv4, ipv6 string) netlab.End {
	h.IPv4, h.IPv6 = netip.MustParseAddr(ipv4), netip.MustParseAddr(ipv6)
	return netlab.End{Host: h.Host, Name: Interface, Addresses: []string{ipv4 + "/24", ipv6 + "/64"}}
}

// attach joins a host to the router, which becomes its default gateway.
func (n *Network) attach(h *Host, end netlab.End, ipv4, ipv6 string, options Options) {
	h.t.Helper()
	gateway := netlab.End{Host: n.Router.Host, Name: "to" + h.name, Addresses: []string{ipv4 + "/24", ipv6 + "/64"}}
	connect(h.t, end, gateway, options)
	if port := options.port(); port != (netlab.Bottleneck{}) {
		must(h.t, n.Router.Shape(gateway.Name, port))
	}
	for _, address := range []string{ipv4, ipv6} {
		must(h.t, h.Netlink().RouteAdd(&netlink.Route{Gw: netip.MustParseAddr(address).AsSlice()}))
	}
}

func connect(t testing.TB, a, b netlab.End, options Options) {
	t.Helper()
	must(t, netlab.Connect(a, b, options.wire()))
	options.setOffloads(t, a, b)
}

func (o Options) wire() netlab.Wire { return netlab.Wire{MTU: o.MTU, Queues: o.Queues} }

func (o Options) setOffloads(t testing.TB, ends ...netlab.End) {
	t.Helper()
	if o.Offloads {
		return
	}
	for _, end := range ends {
		must(t, end.Host.SetFeatures(end.Name, map[string]bool{"tx-udp-segmentation": false, "tx-checksum-ip-generic": false}))
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// NewSwitch builds hosts on one IPv4 subnet, joined by a bridge. Host i is on the bridge's port "toI".
func NewSwitch(t testing.TB, count int) (bridge *Host, hosts []*Host) {
	t.Helper()
	testenv.NeedRoot(t)
	bridge = newHost(t, "switch")
	bridge.Run("ip", "link", "add", "fabric", "up", "type", "bridge")
	for i := range count {
		h, port := newHost(t, fmt.Sprint("host ", i)), fmt.Sprint("to", i)
		end := h.end(fmt.Sprint("192.0.2.", i+1), fmt.Sprint("2001:db8::", i+1))
		end.Addresses = end.Addresses[:1]
		connect(t, end, netlab.End{Host: bridge.Host, Name: port}, Options{})
		bridge.Run("ip", "link", "set", port, "master", "fabric")
		hosts = append(hosts, h)
	}
	return bridge, hosts
}
