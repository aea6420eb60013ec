package doctor

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link/mode"
	"github.com/roced/roced/internal/route"
)

// probed is an answer, or why there is none.
type probed[T any] struct {
	value T
	err   error
}

func probe[T any](value T, err error) probed[T] { return probed[T]{value, err} }

// Daemon is a roced that runs on the interface.
type Daemon struct {
	// Mode is empty if the daemon would not tell this user. Reason is why it has that mode.
	Mode   mode.Mode
	Reason string
}

// Facts are what the checks judge.
type Facts struct {
	// Program is the path of roced.
	Program string
	// Daemon is nil if none runs.
	Daemon *Daemon

	capabilities uint64
	kernel       mode.Kernel
	// unitLoadsXDP says whether the verifier takes a program from a process that has only the unit's capabilities.
	unitLoadsXDP probed[bool]

	port       route.Port
	iface      mode.Interface
	adminUp    bool
	hasVLANs   bool
	xdpProgram uint32
	xdpMode    string // as ip link spells it
	features   probed[map[string]bool]
	pause      probed[ethtool.Pause]
	portTaken  probed[bool]

	peer netip.Addr
	hop  probed[route.Hop]
	// forSocket says that the hop is udp's, which has no neighbour.
	forSocket bool
}

// Gather reads an interface of the calling thread's network namespace, and changes nothing. With a valid
// peer it has the kernel look for the next hop, which may send ARP or neighbour discovery.
func Gather(ctx context.Context, name string, peer netip.Addr) (*Facts, error) {
	openRoutes := route.Open
	iface, err := mode.Inspect(name)
	forSocket := err == nil && mode.Choose(iface, "auto").Modes[0] == mode.UDP
	if forSocket {
		openRoutes = route.OpenForSocket
	}
	routes, err := openRoutes(name)
	if err != nil {
		return nil, err
	}
	defer routes.Close()
	f := &Facts{port: routes.Port(), peer: peer, forSocket: forSocket, kernel: mode.InspectKernel(), unitLoadsXDP: probe(unitLoadsXDP())}
	sets, err := capabilities()
	f.capabilities = uint64(sets[1].Effective)<<32 | uint64(sets[0].Effective)
	if err := errors.Join(err, f.readLink(), f.readDriver()); err != nil {
		return nil, err
	}
	if peer.IsValid() {
		f.hop = probe(routes.Resolve(ctx, netip.Addr{}, peer))
	}
	return f, nil
}

func (f *Facts) readLink() error {
	wire, err := netlink.LinkByName(f.port.Name)
	if err != nil {
		return err
	}
	attrs := wire.Attrs()
	f.adminUp = attrs.RawFlags&unix.IFF_UP != 0
	if attrs.Xdp != nil && attrs.Xdp.Attached {
		f.xdpProgram, f.xdpMode = attrs.Xdp.ProgId, "xdpdrv"
		if attrs.Xdp.AttachMode == nl.XDP_ATTACHED_SKB {
			f.xdpMode = "xdpgeneric"
		}
	}
	f.portTaken = probe(portTaken(attrs.Index))
	all, err := netlink.LinkList()
	f.hasVLANs = slices.ContainsFunc(all, func(l netlink.Link) bool { return l.Type() == "vlan" && l.Attrs().ParentIndex == attrs.Index })
	return err
}

func (f *Facts) readDriver() error {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return err
	}
	defer tool.Close()
	f.features, f.pause = probe(tool.Features(f.port.Name)), probe(tool.GetPause(f.port.Name))
	f.iface, err = mode.Inspect(f.port.Name)
	return err
}

// portTaken lists the sockets, since binding the port could fail a daemon that is starting.
func portTaken(index int) (bool, error) {
	ipv4, err := netlink.SocketDiagUDP(unix.AF_INET)
	ipv6, _ := netlink.SocketDiagUDP(unix.AF_INET6) // the kernel may have none
	return slices.ContainsFunc(append(ipv4, ipv6...), func(s *netlink.Socket) bool {
		return s.ID.SourcePort == bth.Port && (s.ID.Interface == 0 || int(s.ID.Interface) == index)
	}), err
}
