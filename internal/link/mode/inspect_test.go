package mode

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/testenv"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// lab is a network namespace, which /sys does not show.
type lab struct {
	*testing.T
	host *netlab.Host
}

func newLab(t *testing.T) lab {
	t.Helper()
	testenv.NeedRoot(t)
	host, err := netlab.NewHost()
	must(t, err)
	t.Cleanup(func() { host.Close() })
	l := lab{t, host}
	must(t, l.run("ip link add wire numrxqueues 32 numtxqueues 32 mtu 2200 type veth peer name far numrxqueues 32 numtxqueues 32"))
	return l
}

func (l lab) run(line string) error {
	words := strings.Fields(line)
	return l.host.Do(func() error {
		if output, err := exec.CommandContext(l.Context(), words[0], words[1:]...).CombinedOutput(); err != nil {
			return errors.New(line + ": " + string(output))
		}
		return nil
	})
}

func (l lab) inspect(name string) (iface Interface, err error) {
	err = l.host.Do(func() (err error) {
		iface, err = Inspect(name)
		return err
	})
	return iface, err
}

func TestInspectReadsAVeth(t *testing.T) {
	l := newLab(t)
	must(t, l.run("ethtool -L far tx 2"))
	must(t, l.run("ethtool -L wire rx 3 tx 2"))
	i, err := l.inspect("wire")
	must(t, err)
	if i.Driver != "veth" || i.Kind != "veth" || i.MTU != 2200 || i.MaxMTU != 65535 || i.RoCE != nil ||
		i.Queues != 3 || i.SendQueues != 2 || i.MaxQueues != 32 || i.QueueLimit != 32 || !i.SeparateQueues {
		t.Errorf("got %+v", i)
	}
	if !i.Kernel.Before(6, 6) && (!i.FeaturesKnown || !i.Features.Has(native|Fragments) || i.Kernel.NoMultiBuffer) {
		t.Errorf("got %+v", i)
	}
	for backend, want := range map[string][]Mode{"auto": {Packet, Generic, UDP}, "xdp": {Copy, Generic}, "packet": {Packet}, "dpdk": nil} {
		if got := Choose(i, backend).Modes; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", backend, got, want)
		}
	}
}

func TestInspectNamesWhatItCannotUse(t *testing.T) {
	l := newLab(t)
	for _, name := range []string{"", "absent", strings.Repeat("long", 10)} {
		if _, err := l.inspect(name); !errors.Is(err, unix.ENODEV) {
			t.Errorf("%q: got %v", name, err)
		}
	}
	if err := l.run("ip tuntap add mode tun name tunnel"); err != nil {
		t.Skip(err)
	}
	tunnel, err := l.inspect("tunnel")
	if modes := Choose(tunnel, "auto").Modes; err != nil || len(modes) != 1 || modes[0] != UDP {
		t.Errorf("a tunnel gets %v, %v", modes, err)
	}
}

func TestTheFlowLimitsCommandRaisesIt(t *testing.T) {
	l := newLab(t)
	if err := l.run("tc qdisc add dev wire root fq"); err != nil {
		t.Skip(err)
	}
	for _, want := range []int{100, packetsInFlight} {
		i, err := l.inspect("wire")
		must(t, err)
		if i.FlowLimit != want {
			t.Fatalf("got %d, want %d", i.FlowLimit, want)
		}
		for _, a := range Advise(i) {
			must(t, l.run(strings.Join(a.Command(i), " ")))
		}
	}
}

func TestTheBindProbeTellsAKnownFlagFromAnUnknownOne(t *testing.T) {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Skipf("no AF_XDP socket: %v", err)
	}
	defer unix.Close(fd)
	if known, unknown := knowsBindFlag(fd, unix.XDP_COPY), knowsBindFlag(fd, 1<<15); !known || unknown {
		t.Errorf("got %v and %v", known, unknown)
	}
}

func TestStackedDevicesLeadToTheirLowerOnesAndGetPacket(t *testing.T) {
	l := newLab(t)
	for _, line := range []string{"link add bridge0 type bridge", "link set wire master bridge0", "link add top link bridge0 type macvlan"} {
		if err := l.run("ip " + line); err != nil {
			t.Skip(err)
		}
	}
	var names []string
	must(t, l.host.Do(func() error {
		all, err := netlink.LinkList()
		for _, lower := range withLowerDevices(all[len(all)-1], all) {
			names = append(names, lower.Attrs().Name)
		}
		return err
	}))
	if !slices.Equal(names, []string{"top", "bridge0", "wire"}) {
		t.Errorf("got %v", names)
	}
	for _, name := range names[:2] {
		i, err := l.inspect(name)
		must(t, err)
		if plan := Choose(i, "auto"); plan.Modes[0] != Packet || i.Features.Has(Basic) {
			t.Errorf("got %+v for %+v", plan, i)
		}
	}
}

func TestOnlyADeviceWithARoCEv2GIDKeepsThePort(t *testing.T) {
	for name, c := range map[string]struct {
		types []string
		want  string
	}{
		"RoCE on":  {[]string{"IB/RoCE v1\n", "RoCE v2\n"}, "mlx5_0"},
		"RoCE off": {nil, ""},
		"iWARP":    {[]string{"IB/RoCE v1\n"}, ""},
	} {
		function := t.TempDir()
		directory := filepath.Join(function, "infiniband/mlx5_0/ports/1/gid_attrs/types")
		must(t, os.MkdirAll(directory, 0o700))
		for index, text := range c.types {
			must(t, os.WriteFile(filepath.Join(directory, string(rune('0'+index))), []byte(text), 0o600))
		}
		if got := roceDevice(function); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
