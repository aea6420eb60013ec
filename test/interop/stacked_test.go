//go:build interop

package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/test/testbed"
)

// stack renames a host's interface to "lower", and gives its name and addresses to a device that commands put on top.
func stack(t *testing.T, h *testbed.Host, commands string) {
	t.Helper()
	must(t, h.Sysctl("ipv4/conf/all/arp_ignore", "1")) // or a macvlan's parent answers ARP for it, and gets its packets
	script := fmt.Sprintf(`link set wire down; address flush dev wire; link set wire name lower; link set lower up; %s
		address add %v/24 dev wire; address add %v/64 dev wire nodad; link set wire up`, commands, h.IPv4, h.IPv6)
	for command := range strings.SplitSeq(strings.ReplaceAll(script, "\n", ";"), ";") {
		ip := h.Start("ip", strings.Fields(command)...)
		if ip.Wait() != 0 && strings.Contains(ip.Output(), "Unknown device type") {
			t.Skip("this kernel cannot: ip ", command)
		}
		ip.Succeed()
	}
}

func TestOnUDPStackedDevicesCarryEveryOperation(t *testing.T) {
	const vxlan = "address add 198.51.100.%d/24 dev lower; link add wire type vxlan id 5 dstport 4789 dev lower remote 198.51.100.%d"
	for _, c := range []struct{ name, ours, peers string }{
		{"bridge", "link add wire type bridge; link set lower master wire", ""},
		{"macvlan", "link add wire link lower type macvlan", ""},
		{"vxlan", fmt.Sprintf(vxlan, 1, 2), fmt.Sprintf(vxlan, 2, 1)},
	} {
		for _, ipv6 := range []bool{false, true} {
			t.Run(fmt.Sprint(c.name, " IPv6 ", ipv6), func(t *testing.T) {
				t.Parallel()
				n := testbed.New(t, testbed.Options{})
				stack(t, n.A, c.ours)
				if c.peers != "" {
					stack(t, n.B, c.peers)
				}
				p := connect(t, n, device.Config{Backend: "udp", Offload: rdma.OffloadOn}, bth.RC, ipv6)
				p.everyOperation()
				equal(t, "the use of trains", p.nic.Counters().TxTrains > 0, true)
			})
		}
	}
}
