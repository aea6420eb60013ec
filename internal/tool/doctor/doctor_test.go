package doctor

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/safchain/ethtool"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/link/mode"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
)

const native = mode.Basic | mode.Redirect

// flawless is a ConnectX with RoCE off, in zero-copy.
func flawless() *Facts {
	return &Facts{
		Program: "roced", capabilities: ^uint64(0), kernel: mode.Kernel{Release: "6.6.0"}, unitLoadsXDP: probe(true, nil), adminUp: true,
		port: route.Port{Name: "eth1", MTU: 2200, Up: true, Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24")}},
		iface: mode.Interface{
			Name: "eth1", Driver: "mlx5_core", MTU: 2200, Queues: 4, SendQueues: 4, QueueLimit: 64, Ring: 4096, MaxRing: 8192,
			Features: native | mode.ZeroCopySockets | mode.Fragments, FeaturesKnown: true,
		},
		features: probe(map[string]bool{"rx-vlan-hw-parse": true}, nil), pause: probe(ethtool.Pause{RxPause: 1, TxPause: 1}, nil),
		peer: netip.MustParseAddr("192.0.2.2"), hop: probe(route.Hop{MTU: 9000}, nil),
	}
}

func engine(name, driver string) []mode.RoCEEngine {
	return []mode.RoCEEngine{{Device: "rdma0", Interface: name, Driver: driver, Bus: "0000:3b:00.0"}}
}

// These cases are what veth cannot show; the service tests apply the other fixes.
func TestEachFlawOfARealCardHasItsCommand(t *testing.T) {
	const roceOff = "devlink dev param set pci/0000:3b:00.0 name enable_roce value false cmode driverinit && devlink dev reload pci/0000:3b:00.0"
	for _, c := range []struct {
		flaw    func(*Facts)
		check   string
		verdict Verdict
		fix     string
	}{
		{func(f *Facts) { f.capabilities = 1<<unix.CAP_NET_RAW | 1<<unix.CAP_NET_ADMIN }, "privileges", Warn, "sudo roced serve --interface eth1"},
		{func(f *Facts) { f.capabilities = 0 }, "privileges", Warn, "sudo roced serve --interface eth1"},
		{func(f *Facts) { f.kernel.Release = "6.1.0" }, "kernel", Warn, ""},
		{func(f *Facts) { f.kernel.NoXDPSockets = true }, "kernel", Warn, ""},
		{func(f *Facts) { f.kernel.ProbeErr = unix.EPERM }, "kernel", Unknown, ""},
		{func(f *Facts) { f.unitLoadsXDP.value = false }, "kernel", Warn, ""},
		{func(f *Facts) { f.unitLoadsXDP.err = unix.EPERM }, "kernel", Unknown, ""},
		{func(f *Facts) { f.port.Up, f.port.Name = false, "a;$b" }, "link", Fail, `ethtool a\;\$b`},
		{func(f *Facts) { f.iface.FeaturesKnown = false }, "xdp", Unknown, ""},
		{func(f *Facts) { f.Daemon = &Daemon{Mode: mode.Packet} }, "xdp", Warn, "dmesg --ctime"},
		{func(f *Facts) { f.iface.MTU = 1500 }, "mtu", Warn, "ip link set dev eth1 mtu 2200"},
		{func(f *Facts) { f.iface.MTU, f.iface.Name = 300, "a;$b" }, "mtu", Fail, `ip link set dev a\;\$b mtu 2200`},
		{func(f *Facts) { f.iface.Driver, f.iface.LRO = "hv_netvsc", true }, "mtu", Warn, "ip link set dev eth1 mtu 4200"},
		{func(f *Facts) { f.iface.Ring = 1024 }, "queues", Warn, "ethtool -G eth1 rx 4096"},
		{func(f *Facts) { f.iface.Queues, f.iface.Ring = 64, 1024 }, "queues", Warn, "ethtool -L eth1 combined 4"},
		{func(f *Facts) { f.iface.Driver, f.iface.Features, f.iface.QueueLimit = "ena", 0, 4 }, "queues", Warn, "ethtool -L eth1 combined 2"},
		{func(f *Facts) {
			f.iface.Driver, f.iface.MTU, f.iface.QueueLimit, f.iface.SeparateQueues = "gve", 1460, 4, true
		}, "queues", Warn, "ethtool -L eth1 rx 2 tx 2"},
		{func(f *Facts) { f.iface.LRO, f.iface.Features = true, 0 }, "offloads", Warn, "ethtool -K eth1 lro off"},
		{func(f *Facts) { f.iface.HardwareGRO, f.iface.Features = true, 0 }, "offloads", Warn, "ethtool -K eth1 rx-gro-hw off"},
		{func(f *Facts) { f.hasVLANs = true }, "offloads", Warn, "ethtool -K eth1 rxvlan off"},
		{func(f *Facts) { f.iface.Kind, f.iface.MTU, f.iface.FlowLimit = "bond", 9000, 100 }, "qdisc", Warn, "tc qdisc replace dev eth1 root fq flow_limit 1024"},
		{func(f *Facts) { f.pause.value.TxPause = 0 }, "pause", Warn, "ethtool -A eth1 rx on tx on"},
		{func(f *Facts) { f.iface.RoCE = engine("eth1", "mlx5_core") }, "port", Fail, roceOff},
		{func(f *Facts) { f.iface.RoCE = engine("lower", "mlx5_core") }, "port", Warn, roceOff},
		{func(f *Facts) { f.iface.RoCE = engine("eth1", "qede") }, "port", Warn, ""},
		{func(f *Facts) { f.xdpProgram, f.xdpMode = 7, "xdpgeneric" }, "xdp-program", Warn, "ip link set dev eth1 xdpgeneric off"},
		{func(f *Facts) { f.hop.value.MTU = 1500 }, "route", Warn, "ip route get 192.0.2.2"},
	} {
		f := flawless()
		c.flaw(f)
		found := slices.DeleteFunc(f.Examine(), func(f Finding) bool { return f.Verdict == OK })
		if len(found) != 1 || found[0].Check != c.check || found[0].Verdict != c.verdict || found[0].Fix != c.fix {
			t.Errorf("got %+v, want %s %s with %q", found, c.verdict, c.check, c.fix)
		}
	}
}

func TestFindingsSayWhatTheUserMustKnow(t *testing.T) {
	for _, c := range []struct {
		change      func(*Facts)
		check, want string
	}{
		{func(*Facts) {}, "xdp", "auto takes xdp zero-copy on mlx5_core"},
		{func(*Facts) {}, "mtu", "link MTU 2200 carries path MTU 2048; MTU 2200 keeps xdp zero-copy, and 4200 would carry 4096 on xdp copy"},
		{func(*Facts) {}, "queues", "receive queues: 4, each with a ring of 4096, for which xdp locks 128 MiB"},
		{func(f *Facts) { f.iface.MTU = 4200 }, "xdp", "auto takes xdp copy on mlx5_core (not xdp zero-copy: it needs MTU 3498 or less on mlx5_core)"},
		{func(f *Facts) { f.iface.MTU = 9000 }, "mtu", "; MTU 2200 would get xdp zero-copy, at path MTU 2048"},
		{func(f *Facts) { f.iface.Driver, f.iface.MTU, f.iface.FeaturesKnown = "igc", 1500, false }, "mtu", "; MTU 1500 keeps xdp zero-copy, and 4200 would carry 4096 on packet"},
		{func(f *Facts) { f.iface.Driver = "novel" }, "mtu", "may cost xdp zero-copy, whose limit on novel is not known"},
		{func(f *Facts) { f.iface.LRO, f.iface.Features = true, 0 }, "xdp", "(not xdp copy: mlx5_core refuses XDP while LRO is on)"},
		{func(f *Facts) { f.iface.Unprivileged = true }, "xdp", "auto takes udp on mlx5_core (not packet: it needs CAP_NET_RAW and CAP_NET_ADMIN)"},
		{func(f *Facts) { f.iface.NotEthernet = true }, "xdp", "auto takes udp on mlx5_core (not packet: it needs Ethernet"},
		{func(f *Facts) { f.iface.Driver = "ice" }, "xdp", "interrupts the link"},
		{func(f *Facts) { f.iface.Driver = "virtio_net" }, "xdp", "without receive offloads"},
		{func(f *Facts) { f.iface.MTU, f.Daemon = 1500, &Daemon{Mode: mode.ZeroCopy} }, "mtu", "stop the daemon first"},
		{func(f *Facts) { f.iface.LRO, f.Daemon = true, &Daemon{Mode: mode.Packet} }, "offloads", "restart the daemon afterwards"},
		{func(f *Facts) { f.Daemon = &Daemon{mode.Copy, "bind: invalid argument"} }, "xdp", "its reason: bind: invalid argument"},
		// What the probes find counts for more than the number of a kernel with backports.
		{func(f *Facts) { f.kernel.Release = "5.14.0-503.el9" }, "kernel", "Linux 5.14.0-503.el9 lacks trains on packet sockets, going by its number (6.2):"},
	} {
		f := flawless()
		c.change(f)
		findings := f.Examine()
		if got := findings[slices.IndexFunc(findings, func(f Finding) bool { return f.Check == c.check })]; !strings.Contains(got.Detail, c.want) {
			t.Errorf("got %+v, want %q", got, c.want)
		}
	}
}

func TestTheVerifierIsAskedWithFewerCapabilities(t *testing.T) {
	testenv.NeedRoot(t)
	if loads, err := unitLoadsXDP(); !mode.InspectKernel().Before(6, 6) && (!loads || err != nil) {
		t.Errorf("got %v, %v", loads, err)
	}
	openRaw := func() error {
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		return unix.Close(fd)
	}
	if without, after := withoutCapabilities(openRaw, unix.CAP_NET_RAW), openRaw(); !errors.Is(without, unix.EPERM) || after != nil {
		t.Errorf("got %v without the capability, and %v afterwards", without, after)
	}
}
