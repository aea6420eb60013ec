package route

import (
	"net"
	"reflect"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Not every kernel has VLAN devices, so these are described and not made.
func TestVLANDevices(t *testing.T) {
	vlan := func(index, parent, namespace int, protocol netlink.VlanProtocol) netlink.Link {
		return &netlink.Vlan{VlanId: 100 + index, VlanProtocol: protocol, LinkAttrs: netlink.LinkAttrs{
			Index: index, ParentIndex: parent, NetNsID: namespace, MTU: 1400, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, byte(index)},
		}}
	}
	address := func(index, flags int, cidr string) netlink.Addr {
		return netlink.Addr{LinkIndex: index, Flags: flags, IPNet: ipNet(cidr)}
	}
	devices := devicesOn(2, []netlink.Link{
		vlan(3, 2, -1, netlink.VLAN_PROTOCOL_8021Q),
		&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 2, MTU: 9000}},
		vlan(4, 9, -1, netlink.VLAN_PROTOCOL_8021Q),
		vlan(5, 2, 0, netlink.VLAN_PROTOCOL_8021Q),
		vlan(6, 2, -1, netlink.VLAN_PROTOCOL_8021AD),
	}, []netlink.Addr{
		address(3, 0, "192.0.2.1/24"),
		address(3, unix.IFA_F_TENTATIVE, "2001:db8::1/64"),
		address(4, 0, "198.51.100.1/24"),
	})
	want := []device{
		{Port: Port{MTU: 9000}, index: 2},
		{Port: Port{MTU: 1400, MAC: MAC{2, 0, 0, 0, 0, 3}, Addresses: prefixes("192.0.2.1/24")}, index: 3, vlan: 103},
	}
	if !reflect.DeepEqual(devices, want) {
		t.Fatalf("devices = %+v, want %+v", devices, want)
	}

	p, err := pathBy(devices[1].Port, devices[1], netlink.Route{}, Hop{Destination: ip("192.0.2.2")})
	wantHop := Hop{Source: ip("192.0.2.1"), Destination: ip("192.0.2.2"), SourceMAC: want[1].MAC, VLAN: 103, MTU: 1400}
	if err != nil || p != (path{wantHop, nextHop{3, ip("192.0.2.2")}}) {
		t.Errorf("path = %+v, %v", p, err)
	}
}
