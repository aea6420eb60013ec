package route

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/testenv"
)

const (
	ourMAC   = "02:00:00:00:00:0a"
	peerMAC  = "02:00:00:00:00:0b"
	otherMAC = "02:00:00:00:00:0c"
)

// A lab is a Table on our0, which faces a peer. A second wire, side0, is none of the table's business.
type lab struct {
	*kernelTable
	tb                  testing.TB
	host                *netlab.Host
	us, peer            *netlink.Handle
	our, side, peersEnd netlink.Link
}

func newLab(tb testing.TB) *lab {
	tb.Helper()
	testenv.NeedRoot(tb)
	l := &lab{tb: tb}
	newHost := func() *netlab.Host {
		host, err := netlab.NewHost()
		l.must(err)
		tb.Cleanup(func() { host.Close() })
		return host
	}
	host, peer := newHost(), newHost()
	l.host, l.us, l.peer = host, host.Netlink(), peer.Netlink()
	l.must(netlab.Connect(
		netlab.End{Host: host, Name: "our0", MAC: hardware(ourMAC), Addresses: []string{"192.0.2.1/24", "192.0.2.5/24", "2001:db8::1/64"}},
		netlab.End{Host: peer, Name: "peer0", MAC: hardware(peerMAC), Addresses: []string{"192.0.2.2/24", "2001:db8::2/64"}},
		netlab.Wire{MTU: 4200}))
	l.must(netlab.Connect(
		netlab.End{Host: host, Name: "side0", Addresses: []string{"198.51.100.1/24", "2001:db8:1::1/64"}},
		netlab.End{Host: newHost(), Name: "side1"}, netlab.Wire{}))
	link := func(handle *netlink.Handle, name string) netlink.Link {
		link, err := handle.LinkByName(name)
		l.must(err)
		return link
	}
	l.our, l.side, l.peersEnd = link(l.us, "our0"), link(l.us, "side0"), link(l.peer, "peer0")
	l.must(host.Do(func() error {
		table, err := Open("our0")
		l.kernelTable, _ = table.(*kernelTable)
		return err
	}))
	tb.Cleanup(func() { l.Close() })
	return l
}

func (l *lab) must(err error) {
	l.tb.Helper()
	if err != nil {
		l.tb.Fatal(err)
	}
}

func hardware(text string) net.HardwareAddr {
	mac, _ := net.ParseMAC(text)
	return mac
}

func ipNet(cidr string) *net.IPNet {
	network, _ := netlink.ParseIPNet(cidr)
	return network
}

func via(link netlink.Link, cidr, gateway string) *netlink.Route {
	return &netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(cidr), Gw: net.ParseIP(gateway)}
}

// setNeighbour maps an address on our0 to otherMAC.
func (l *lab) setNeighbour(addr string, state int) {
	l.tb.Helper()
	l.must(l.us.NeighSet(&netlink.Neigh{LinkIndex: l.index, IP: net.ParseIP(addr), HardwareAddr: hardware(otherMAC), State: state}))
}

// resolve waits only briefly for a neighbour.
func (l *lab) resolve(destination string) (Hop, error) {
	ctx, cancel := context.WithTimeout(l.tb.Context(), time.Second)
	defer cancel()
	return l.Resolve(ctx, ip(""), ip(destination))
}

func (l *lab) reaches(destination, mac string) func() bool {
	return func() bool {
		hop, err := l.resolve(destination)
		return err == nil && hop.NextMAC.String() == mac
	}
}

// await looks at the condition only after a signal, as the table's user would.
func (l *lab) await(what string, condition func() bool) {
	l.tb.Helper()
	for timeout := time.After(10 * time.Second); ; {
		select {
		case <-l.Changes():
			if condition() {
				return
			}
		case <-timeout:
			l.tb.Fatalf("no signal showed %s; the port is %+v", what, l.Port())
		}
	}
}

func (l *lab) expectSilence() {
	l.tb.Helper()
	select {
	case <-l.Changes():
		l.tb.Error("a signal, though nothing of interest changed")
	case <-time.After(200 * time.Millisecond):
	}
}
