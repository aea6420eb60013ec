package mode

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Interface is what the choice depends on. What a driver does not report is zero.
type Interface struct {
	Name  string
	Index int
	// Driver is as `ethtool -i` shows it. Kind is as `ip link add` takes it, and "device" for a NIC.
	Driver, Kind string
	MTU, MaxMTU  int
	// NotEthernet says that frames have no Ethernet header, as on TUN, WireGuard and IP tunnels.
	NotEthernet bool

	// Queues is the number of receive queues in use, and MaxQueues the most that there can ever be.
	Queues, MaxQueues int
	// SendQueues is the number of send queues in use, and QueueLimit the most that `ethtool -L` takes.
	SendQueues, QueueLimit int
	// SeparateQueues says that `ethtool -L` takes rx and tx, in place of combined.
	SeparateQueues bool
	// Ring is the number of frames that a receive queue holds.
	Ring, MaxRing int

	// Features count only if FeaturesKnown, which takes Linux 6.3.
	Features      Features
	FeaturesKnown bool
	// ZeroCopySegments is the number of buffers that the driver would give a frame in zero-copy.
	ZeroCopySegments int
	LRO, HardwareGRO bool
	// FlowLimit is the number of one socket's packets that an fq qdisc keeps, if there is one.
	FlowLimit int

	// RoCE lists the engines of the interface and of those under it.
	RoCE   []RoCEEngine
	Kernel Kernel
	// Unprivileged says that this thread lacks CAP_NET_RAW or CAP_NET_ADMIN. A container often has only the first.
	Unprivileged bool
}

// Inspect reads an interface of the calling thread's network namespace. It changes nothing, and needs no privilege.
func Inspect(name string) (Interface, error) {
	found, err := netlink.LinkByName(name)
	if errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ERANGE) || name == "" {
		return Interface{}, fmt.Errorf("%w (`ip link` lists the interfaces)", unix.ENODEV)
	} else if err != nil {
		return Interface{}, err
	}
	attrs := found.Attrs()
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return Interface{}, err
	}
	defer tool.Close()
	i := Interface{
		Name: attrs.Name, Index: attrs.Index, Kind: found.Type(), MTU: attrs.MTU, MaxMTU: maxMTU(attrs.Index),
		Queues: max(attrs.NumRxQueues, 1), SendQueues: max(attrs.NumTxQueues, 1),
		NotEthernet: attrs.EncapType != "ether" && attrs.EncapType != "loopback",
		FlowLimit:   flowLimit(found), RoCE: roceEngines(tool, found), Kernel: InspectKernel(), Unprivileged: unprivileged(),
	}
	i.readDriver(tool)
	i.MaxQueues = max(attrs.NumRxQueues, i.Queues)
	i.readFeatures()
	return i, nil
}

func unprivileged() bool {
	const needed = 1<<unix.CAP_NET_RAW | 1<<unix.CAP_NET_ADMIN
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&needed != needed
}

// CountQueues returns Interface.Queues as it is now, at a small part of Inspect's cost.
func CountQueues(index int) (int, error) {
	found, err := netlink.LinkByIndex(index)
	if err != nil {
		return 0, err
	}
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return 0, err
	}
	defer tool.Close()
	i := Interface{Name: found.Attrs().Name, Queues: max(found.Attrs().NumRxQueues, 1)}
	i.readChannels(tool)
	return i.Queues, nil
}

// readDriver takes what it can get: a driver may refuse any of these questions.
func (i *Interface) readDriver(tool *ethtool.Ethtool) {
	i.Driver, _ = tool.DriverName(i.Name)
	i.readChannels(tool)
	if ring, err := tool.GetRing(i.Name); err == nil {
		i.Ring, i.MaxRing = int(ring.RxPending), int(ring.RxMaxPending)
	}
	if on, err := tool.Features(i.Name); err == nil {
		i.LRO, i.HardwareGRO = on["rx-lro"], on["rx-gro-hw"]
	}
}

func (i *Interface) readChannels(tool *ethtool.Ethtool) {
	// Netlink counts the queues that exist. A driver that can use fewer says so here.
	if channels, err := tool.GetChannels(i.Name); err == nil {
		i.Queues = max(int(channels.RxCount+channels.CombinedCount), 1)
		i.SendQueues = max(int(channels.TxCount+channels.CombinedCount), 1)
		i.QueueLimit, i.SeparateQueues = int(channels.MaxCombined), channels.CombinedCount == 0
		if i.SeparateQueues {
			i.QueueLimit = int(min(channels.MaxRx, channels.MaxTx))
		}
	}
}

// readFeatures asks the kernel's netdev family, if there is one.
func (i *Interface) readFeatures() {
	const getDevice, indexAttribute, featuresAttribute, segmentsAttribute = 1, 1, 3, 4
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return
	}
	request := nl.NewNetlinkRequest(int(family.ID), 0)
	// nl.Genlmsg leaves the header's reserved bytes unset, which this family refuses.
	request.AddRawData([]byte{getDevice, uint8(family.Version), 0, 0})
	request.AddRawData(nl.NewRtAttr(indexAttribute, nl.Uint32Attr(uint32(i.Index))).Serialize())
	reply := ask(request, unix.NETLINK_GENERIC, nl.SizeofGenlmsg)
	if value := reply[featuresAttribute].Value; len(value) == 8 {
		i.Features, i.FeaturesKnown = Features(nl.NativeEndian().Uint64(value)), true
	}
	i.ZeroCopySegments = number(reply[segmentsAttribute].Value)
}

// maxMTU reads an attribute that the netlink package leaves out.
func maxMTU(index int) int {
	message := nl.NewIfInfomsg(unix.AF_UNSPEC)
	message.Index = int32(index)
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, 0)
	request.AddData(message)
	return number(ask(request, unix.NETLINK_ROUTE, unix.SizeofIfInfomsg)[unix.IFLA_MAX_MTU].Value)
}

// ask returns the attributes that follow the header of the one reply. What is unreadable is absent.
func ask(request *nl.NetlinkRequest, protocol, header int) map[uint16]syscall.NetlinkRouteAttr {
	replies, err := request.Execute(protocol, 0)
	if err != nil || len(replies) != 1 {
		return nil
	}
	attributes, _ := nl.ParseRouteAttrAsMap(replies[0][header:])
	return attributes
}

func number(attribute []byte) int {
	if len(attribute) != 4 {
		return 0
	}
	return int(nl.NativeEndian().Uint32(attribute))
}

func flowLimit(wire netlink.Link) (limit int) {
	qdiscs, _ := netlink.QdiscList(wire)
	for _, qdisc := range qdiscs {
		if fq, is := qdisc.(*netlink.Fq); is && (limit == 0 || int(fq.FlowPacketLimit) < limit) {
			limit = int(fq.FlowPacketLimit)
		}
	}
	return limit
}

func roceEngines(tool *ethtool.Ethtool, wire netlink.Link) (engines []RoCEEngine) {
	all, _ := netlink.LinkList() // an interrupted list is still of use
	for _, l := range withLowerDevices(wire, all) {
		info, err := tool.DriverInfo(l.Attrs().Name)
		if err != nil || info.BusInfo == "" {
			continue
		}
		if device := roceDevice(filepath.Join(pciDevices, info.BusInfo)); device != "" {
			engines = append(engines, RoCEEngine{Device: device, Interface: l.Attrs().Name, Driver: info.Driver, Bus: info.BusInfo})
		}
	}
	return engines
}

// withLowerDevices lists top and all that its frames may come through: members, parents, and theirs.
func withLowerDevices(top netlink.Link, all []netlink.Link) []netlink.Link {
	stack := []netlink.Link{top}
	for next := 0; next < len(stack); next++ {
		upper := stack[next].Attrs()
		// A parent in another namespace has an index that means nothing here.
		hasParent := upper.NetNsID < 0 && stack[next].Type() != "veth"
		for _, l := range all {
			index := l.Attrs().Index
			lower := l.Attrs().MasterIndex == upper.Index || hasParent && index == upper.ParentIndex
			if lower && !slices.ContainsFunc(stack, func(seen netlink.Link) bool { return seen.Attrs().Index == index }) {
				stack = append(stack, l)
			}
		}
	}
	return stack
}
