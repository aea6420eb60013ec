package route

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A device is the interface or a VLAN device on it.
type device struct {
	Port
	index int
	vlan  uint16
}

// dump repeats a listing that a concurrent change interrupted.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		items, err = list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

func findInterface(handle *netlink.Handle, name string) (index int, err error) {
	links, err := dump(handle.LinkList)
	if err != nil {
		return 0, fmt.Errorf("list the interfaces: %w", err)
	}
	var names []string
	for _, link := range links {
		attrs := link.Attrs()
		if attrs.Name != name && !slices.Contains(attrs.AltNames, name) {
			names = append(names, attrs.Name)
			continue
		}
		return attrs.Index, nil
	}
	return 0, fmt.Errorf("there is no interface %q: choose one of %q", name, names)
}

// readDevices brings the devices and the port up to date.
func (t *kernelTable) readDevices() (changed bool, err error) {
	links, err := dump(t.netlink.LinkList)
	if err != nil {
		return false, fmt.Errorf("list the interfaces: %w", err)
	}
	addresses, err := dump(func() ([]netlink.Addr, error) { return t.netlink.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return false, fmt.Errorf("list the addresses: %w", err)
	}
	devices := devicesOn(t.index, links, addresses)
	if t.kernelSends {
		devices = devices[:min(len(devices), 1)]
	}
	var port Port
	if len(devices) > 0 {
		port = devices[0].clone()
		for _, vlan := range devices[1:] {
			port.Addresses = append(port.Addresses, vlan.Addresses...)
		}
	} else if last := t.port.Load(); last != nil {
		port = Port{Name: last.Name, MAC: last.MAC, MTU: last.MTU}
	}
	changed = !reflect.DeepEqual(devices, t.devices)
	t.devices = devices
	t.port.Store(&port)
	return changed, nil
}

// devicesOn picks out an interface and, after it, its VLAN devices. It returns none if the interface is gone.
func devicesOn(index int, links []netlink.Link, addresses []netlink.Addr) []device {
	at := slices.IndexFunc(links, func(link netlink.Link) bool { return link.Attrs().Index == index })
	if at < 0 {
		return nil
	}
	devices := []device{newDevice(links[at].Attrs(), 0, addresses)}
	for _, link := range links {
		// With a namespace ID, the parent's index is another namespace's.
		vlan, ok := link.(*netlink.Vlan)
		if ok && vlan.ParentIndex == index && vlan.NetNsID < 0 && vlan.VlanProtocol != netlink.VLAN_PROTOCOL_8021AD {
			devices = append(devices, newDevice(link.Attrs(), uint16(vlan.VlanId), addresses))
		}
	}
	return devices
}

func newDevice(link *netlink.LinkAttrs, vlan uint16, addresses []netlink.Addr) device {
	const up = unix.IFF_UP | unix.IFF_RUNNING | unix.IFF_LOWER_UP
	d := device{Port: Port{Name: link.Name, MTU: link.MTU, Up: link.RawFlags&up == up}, index: link.Index, vlan: vlan}
	copy(d.MAC[:], link.HardwareAddr)
	for _, address := range addresses {
		// An IPv6 address is not ours until duplicate detection has passed.
		if address.LinkIndex == link.Index && address.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) == 0 {
			bits, _ := address.Mask.Size()
			d.Addresses = append(d.Addresses, netip.PrefixFrom(addrOf(address.IP), bits))
		}
	}
	return d
}

// addrOf returns the zero address for a missing one.
func addrOf(ip []byte) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
