package doctor

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/safchain/ethtool"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/route"
)

// These cases are what veth cannot show; the service tests apply the other fixes.
func TestEachFlawOfARealCardHasItsCommand(t *testing.T) {
	for _, c := range []struct {
		flaw    func(*Facts)
		check   string
		verdict Verdict
		fix     string
	}{
		{func(f *Facts) { f.capabilities = 1<<unix.CAP_NET_RAW | 1<<unix.CAP_NET_ADMIN }, "privileges", Warn, "sudo roced serve --interface eth1"},
		{func(f *Facts) { f.kernel = kernelVersion{5, 15} }, "kernel", Warn, "roced serve --interface eth1 --backend packet"},
		{func(f *Facts) { f.xdpSocket = unix.EAFNOSUPPORT }, "kernel", Warn, "roced serve --interface eth1 --backend packet"},
		{func(f *Facts) { f.xdpSocket = unix.EPERM }, "kernel", Unknown, ""},
		{func(f *Facts) { f.encap = "infiniband" }, "link", Fail, "ip -brief link"},
		{func(f *Facts) { f.port.Up, f.port.Name = false, "a;$b" }, "link", Fail, `ethtool a\;\$b`},
		{func(f *Facts) { f.xdpFeatures.value = 0 }, "xdp", Warn, "roced serve --interface eth1 --backend packet"},
		{func(f *Facts) { f.xdpFeatures.value = xdpRedirect }, "xdp", Warn, "ip link set dev eth1 mtu 2200"},
		{func(f *Facts) { f.xdpFeatures.err = unix.ENOENT }, "xdp", Unknown, ""},
		{func(f *Facts) { f.rings.value.RxMaxPending = 4096 }, "queues", Warn, "ethtool -G eth1 rx 4096"},
		{func(f *Facts) { f.queues = 64 }, "queues", Warn, "ethtool -L eth1 combined 4"},
		{func(f *Facts) { f.features.value["rx-lro"] = true }, "offloads", Warn, "ethtool -K eth1 lro off"},
		{func(f *Facts) { f.hasVLANs = true }, "offloads", Warn, "ethtool -K eth1 rxvlan off"},
		{func(f *Facts) { f.pause.value.TxPause = 0 }, "pause", Warn, "ethtool -A eth1 rx on tx on"},
		{func(f *Facts) { f.xdpProgram, f.xdpMode, f.Daemon = 7, "xdpgeneric", true }, "xdp-program", Warn, "ip link set dev eth1 xdpgeneric off"},
		{func(f *Facts) { f.hop.value.MTU = 1500 }, "route", Warn, "ip route get 192.0.2.2"},
	} {
		f := Facts{
			Program: "roced", capabilities: ^uint64(0), kernel: kernelVersion{6, 6}, encap: "ether", adminUp: true, queues: 4,
			port:        route.Port{Name: "eth1", MTU: 9000, Up: true, Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24")}},
			xdpFeatures: probe(uint64(xdpRedirect|xdpZeroCopy|xdpMultiBuffer), nil),
			features:    probe(map[string]bool{"rx-vlan-hw-parse": true}, nil), pause: probe(ethtool.Pause{RxPause: 1, TxPause: 1}, nil),
			peer: netip.MustParseAddr("192.0.2.2"), hop: probe(route.Hop{MTU: 9000}, nil),
		}
		c.flaw(&f)
		found := slices.DeleteFunc(f.Examine(), func(f Finding) bool { return f.Verdict == OK })
		if len(found) != 1 || found[0].Check != c.check || found[0].Verdict != c.verdict || found[0].Fix != c.fix {
			t.Errorf("got %+v, want %s %s with %q", found, c.verdict, c.check, c.fix)
		}
	}
}
