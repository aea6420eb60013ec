package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/route"
)

// probed is an answer, or why there is none.
type probed[T any] struct {
	value T
	err   error
}

func probe[T any](value T, err error) probed[T] { return probed[T]{value, err} }

// Facts are what the checks judge.
type Facts struct {
	// Program is the path of roced.
	Program string
	// Daemon says that a roced is running on the interface, and DaemonHasXDP that it has attached a program.
	Daemon, DaemonHasXDP bool

	capabilities uint64
	kernel       kernelVersion
	release      string
	xdpSocket    error

	port        route.Port
	encap       string
	adminUp     bool
	queues      int
	hasVLANs    bool
	xdpProgram  uint32
	xdpMode     string // as ip link spells it
	driver      string
	xdpFeatures probed[uint64]
	features    probed[map[string]bool]
	rings       probed[ethtool.Ring]
	pause       probed[ethtool.Pause]
	portTaken   probed[bool]

	peer netip.Addr
	hop  probed[route.Hop]
}

type kernelVersion struct{ major, minor int }

func (v kernelVersion) atLeast(major, minor int) bool {
	return v.major > major || v.major == major && v.minor >= minor
}

// Gather reads an interface of the calling thread's network namespace, and changes nothing. With a valid
// peer it has the kernel look for the next hop, which may send ARP or neighbour discovery.
func Gather(ctx context.Context, name string, peer netip.Addr) (*Facts, error) {
	routes, err := route.Open(name)
	if err != nil {
		return nil, err
	}
	defer routes.Close()
	f := &Facts{port: routes.Port(), peer: peer}
	if err := errors.Join(f.readKernel(), f.readLink(), f.readDriver()); err != nil {
		return nil, err
	}
	if peer.IsValid() {
		f.hop = probe(routes.Resolve(ctx, netip.Addr{}, peer))
	}
	return f, nil
}

func (f *Facts) readKernel() error {
	var name unix.Utsname
	var sets [2]unix.CapUserData
	if err := errors.Join(unix.Uname(&name), unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])); err != nil {
		return err
	}
	f.capabilities = uint64(sets[1].Effective)<<32 | uint64(sets[0].Effective)
	f.release = unix.ByteSliceToString(name.Release[:])
	if _, err := fmt.Sscanf(f.release, "%d.%d", &f.kernel.major, &f.kernel.minor); err != nil {
		return fmt.Errorf("read the kernel's version %q: %w", f.release, err)
	}
	var fd int
	if fd, f.xdpSocket = unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); f.xdpSocket == nil {
		unix.Close(fd)
	}
	return nil
}

func (f *Facts) readLink() error {
	wire, err := netlink.LinkByName(f.port.Name)
	if err != nil {
		return err
	}
	attrs := wire.Attrs()
	f.encap, f.adminUp, f.queues = attrs.EncapType, attrs.RawFlags&unix.IFF_UP != 0, max(attrs.NumRxQueues, 1)
	if attrs.Xdp != nil && attrs.Xdp.Attached {
		f.xdpProgram, f.xdpMode = attrs.Xdp.ProgId, "xdpdrv"
		if attrs.Xdp.AttachMode == nl.XDP_ATTACHED_SKB {
			f.xdpMode = "xdpgeneric"
		}
	}
	f.xdpFeatures, f.portTaken = probe(xdpFeatures(attrs.Index)), probe(portTaken(attrs.Index))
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
	name := f.port.Name
	if f.driver, err = tool.DriverName(name); err != nil {
		f.driver = "the driver"
	}
	if channels, err := tool.GetChannels(name); err == nil {
		f.queues = max(int(channels.RxCount+channels.CombinedCount), 1)
	}
	f.features, f.rings, f.pause = probe(tool.Features(name)), probe(tool.GetRing(name)), probe(tool.GetPause(name))
	return nil
}

// What a driver says that it can do with XDP.
const (
	xdpRedirect    = 1 << 1
	xdpZeroCopy    = 1 << 3
	xdpMultiBuffer = 1 << 5
)

// xdpFeatures asks the kernel's netdev family, which came with Linux 6.3.
func xdpFeatures(index int) (uint64, error) {
	const getDevice, indexAttribute, featuresAttribute = 1, 1, 3
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return 0, err
	}
	request := nl.NewNetlinkRequest(int(family.ID), 0)
	// nl.Genlmsg leaves the header's reserved bytes unset, which this family refuses.
	request.AddRawData([]byte{getDevice, uint8(family.Version), 0, 0})
	request.AddRawData(nl.NewRtAttr(indexAttribute, nl.Uint32Attr(uint32(index))).Serialize())
	replies, err := request.Execute(unix.NETLINK_GENERIC, 0)
	for _, reply := range replies {
		attributes, _ := nl.ParseRouteAttrAsMap(reply[nl.SizeofGenlmsg:]) // what is unreadable is absent
		if value := attributes[featuresAttribute].Value; len(value) == 8 {
			return nl.NativeEndian().Uint64(value), nil
		}
	}
	return 0, cmp.Or(err, errors.ErrUnsupported)
}

// portTaken lists the sockets, since binding the port could fail a daemon that is starting.
func portTaken(index int) (bool, error) {
	ipv4, err := netlink.SocketDiagUDP(unix.AF_INET)
	ipv6, _ := netlink.SocketDiagUDP(unix.AF_INET6) // the kernel may have none
	return slices.ContainsFunc(append(ipv4, ipv6...), func(s *netlink.Socket) bool {
		return s.ID.SourcePort == bth.Port && (s.ID.Interface == 0 || int(s.ID.Interface) == index)
	}), err
}
