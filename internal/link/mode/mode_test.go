package mode

import (
	"errors"
	"flag"
	"maps"
	"math/bits"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/roced/roced/internal/bth"
)

func TestMain(m *testing.M) {
	// It takes this many cases to meet each driver in each state. The command line is parsed later, and wins.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "10000")); err != nil {
		panic(err)
	}
	m.Run()
}

var tableMTUs = []int{1500, 2200, 4200, 9000}

func firstModes(n nic, backend string) (modes []Mode) {
	for _, n.mtu = range tableMTUs {
		modes = append(modes, append(Choose(n.inspect(), backend).Modes, "")[0])
	}
	return modes
}

// cleared is n without the settings that are in XDP's way.
func cleared(n nic) nic {
	n.lro, n.hardwareGRO = false, false
	if n.needsHalf {
		n.queues, n.sendQueues = n.queueLimit/2, n.queueLimit/2
	}
	return n
}

func TestEachDriverGetsItsMode(t *testing.T) {
	const z, c, p, g, none = ZeroCopy, Copy, Packet, Generic, Mode("")
	same := func(*nic) {}
	unblocked := func(n *nic) { *n = cleared(*n) }
	for _, row := range []struct {
		driver, backend string
		change          func(*nic)
		want            []Mode
	}{
		{"mlx5_core", "auto", same, []Mode{z, z, c, c}},
		{"mlx5_core", "", func(n *nic) { n.lro = true }, []Mode{p, p, p, p}},
		{"mlx5_core", "auto", func(n *nic) { n.hardwareGRO = true }, []Mode{p, p, p, p}},
		{"mlx5_core", "auto", func(n *nic) { n.linux = 601 }, []Mode{z, z, p, p}},
		{"mlx5_core", "xdp", func(n *nic) { n.linux = 601 }, []Mode{z, z, none, none}},
		{"mlx5_core", "packet", same, []Mode{p, p, p, p}},
		{"ice", "auto", same, []Mode{z, z, c, c}},
		{"ice", "xdp", same, []Mode{z, z, c, c}},
		{"i40e", "auto", same, []Mode{z, z, c, c}},
		{"ixgbe", "auto", same, []Mode{z, z, p, p}},
		{"ixgbe", "xdp", same, []Mode{z, z, g, g}},
		{"ixgbe", "auto", func(n *nic) { n.lro = true }, []Mode{p, p, p, p}},
		{"ixgbe", "auto", func(n *nic) { n.ring = 32768 }, []Mode{c, c, p, p}},
		{"igc", "auto", same, []Mode{z, p, p, p}},
		{"igb", "auto", same, []Mode{c, c, p, p}},
		{"ixgbevf", "auto", same, []Mode{p, p, p, p}},
		{"ixgbevf", "xdp", func(n *nic) { n.linux = 601 }, []Mode{g, g, none, none}},
		{"bnxt_en", "auto", same, []Mode{c, c, c, c}},
		{"ena", "auto", same, []Mode{p, p, p, p}},
		{"ena", "auto", unblocked, []Mode{c, c, p, p}},
		{"gve", "auto", same, []Mode{p, p, p, p}},
		{"gve", "auto", unblocked, []Mode{z, p, p, p}},
		{"gve", "auto", func(n *nic) { *n = cleared(*n); n.claims = 0 }, []Mode{p, p, p, p}},
		{"virtio_net", "auto", same, []Mode{c, c, c, c}},
		{"virtio_net", "auto", func(n *nic) { n.claims = native }, []Mode{c, c, p, p}},
		{"mana", "auto", same, []Mode{c, c, p, p}},
		{"hv_netvsc", "auto", unblocked, []Mode{p, p, p, p}},
		{"hv_netvsc", "xdp", unblocked, []Mode{g, g, g, g}},
		{"bonding", "auto", same, []Mode{p, p, p, p}},
		{"bonding", "xdp", same, []Mode{g, g, g, g}},
		{"bridge", "auto", func(n *nic) { n.linux = 601 }, []Mode{p, p, p, p}},
		{"macvlan", "auto", same, []Mode{p, p, p, p}},
		{"veth", "auto", same, []Mode{p, p, p, p}},
		{"veth", "xdp", same, []Mode{c, c, c, c}},
		{"plain", "auto", same, []Mode{p, p, p, p}},
		{"plain", "auto", func(n *nic) { n.linux = 601 }, []Mode{z, z, p, p}},
		{"standard", "auto", same, []Mode{z, z, p, p}},
		{"chaining", "auto", same, []Mode{c, c, c, c}},
	} {
		n := nics[row.driver]
		row.change(&n)
		if got := firstModes(n, row.backend); !slices.Equal(got, row.want) {
			t.Errorf("%q on %+v: got %q, want %q", row.backend, n, got, row.want)
		}
	}
}

func TestWithoutAFXDPOnlyPacketAndUDPAreLeft(t *testing.T) {
	i := nics["ice"].inspect()
	i.Kernel.NoXDPSockets = true
	if auto, xdp := Choose(i, "auto"), Choose(i, "xdp"); !slices.Equal(auto.Modes, []Mode{Packet, UDP}) || xdp.Modes != nil || len(xdp.Skipped) != 3 {
		t.Errorf("got %+v and %+v", auto, xdp)
	}
}

func TestAConnectXThatKeepsThePortIsWarnedOfOnEveryBackend(t *testing.T) {
	i := nics["mlx5_core"].inspect()
	i.RoCE = []RoCEEngine{{Device: "mlx5_0", Interface: "eth1", Driver: "mlx5_core", Bus: "0000:3b:00.0"}}
	const remedy = "devlink dev param set pci/0000:3b:00.0 name enable_roce value false cmode driverinit && devlink dev reload pci/0000:3b:00.0"
	for _, backend := range []string{"auto", "xdp", "packet"} {
		if got := Choose(i, backend).Warnings; len(got) != 1 || !strings.HasSuffix(got[0], remedy) {
			t.Errorf("%s: got %q", backend, got)
		}
	}
}

func anyNIC(t *rapid.T) nic {
	n := nics[rapid.SampledFrom(slices.Sorted(maps.Keys(nics))).Draw(t, "driver")]
	n.linux = rapid.SampledFrom([]int{601, 603, 606}).Draw(t, "linux")
	n.maxMTU = rapid.SampledFrom([]int{9000, 9000, 4000, 1500, 1460}).Draw(t, "maxMTU")
	n.mtu = min(n.maxMTU, rapid.OneOf(rapid.SampledFrom(tableMTUs), rapid.IntRange(68, 4300), rapid.IntRange(n.oneBuffer, n.oneBuffer+1)).Draw(t, "mtu"))
	n.queueLimit = rapid.SampledFrom([]int{1, 2, 5, 16, 63, 256}).Draw(t, "queueLimit")
	n.queues = rapid.IntRange(1, n.queueLimit).Draw(t, "queues")
	n.sendQueues = n.queues
	if n.separate && rapid.Bool().Draw(t, "uneven") {
		n.sendQueues = n.queueLimit
	}
	n.ring = min(n.maxRing, 64<<rapid.IntRange(0, 9).Draw(t, "ring"))
	n.lro, n.hardwareGRO = rapid.Bool().Draw(t, "lro"), rapid.Bool().Draw(t, "hardwareGRO")
	n.flowLimit = rapid.SampledFrom([]int{0, 100, 5000}).Draw(t, "flowLimit")
	return n
}

func forAnyNIC(t *testing.T, property func(*rapid.T, nic)) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) { property(t, anyNIC(t)) })
}

func TestEveryPlannedModeThatOpensDelivers(t *testing.T) {
	forAnyNIC(t, func(t *rapid.T, n nic) {
		for backend, count := range map[string]int{"auto": 5, "xdp": 3, "packet": 1, "udp": 1} {
			plan := Choose(n.inspect(), backend)
			for _, m := range plan.Modes {
				if n.opens(m) && !n.delivers(m) {
					t.Fatalf("%s opens and loses frames on %+v", m, n)
				}
			}
			if len(plan.Modes)+len(plan.Skipped) != count {
				t.Fatalf("%s: got %+v", backend, plan)
			}
			starved := slices.Contains(plan.Modes, ZeroCopy) && plan.Chunks < 2*n.ring
			if starved || bits.OnesCount(uint(plan.Chunks)) != 1 || plan.Chunks < plan.CopyChunks || n.inspect().LockedMiB(plan.Chunks) > mostLockedMiB {
				t.Fatalf("%d chunks for %+v", plan.Chunks, n)
			}
		}
	})
}

func TestZeroCopyIsFirstWhereverItIsSound(t *testing.T) {
	forAnyNIC(t, func(t *rapid.T, n nic) {
		affordable := n.queues*n.ring <= 1<<18
		if n.opens(ZeroCopy) && n.delivers(ZeroCopy) && affordable && n.open() != ZeroCopy {
			t.Fatalf("got %+v for %+v", Choose(n.inspect(), "auto"), n)
		}
	})
}

func TestFollowingAnyOfTheAdviceNeverMakesItWorse(t *testing.T) {
	forAnyNIC(t, func(t *rapid.T, n nic) {
		for range 3 {
			before, iface := n, n.inspect()
			for _, a := range Advise(iface) {
				if !rapid.Bool().Draw(t, "follow "+string(a.Setting)) {
					continue
				}
				if err := n.run(a.Command(iface)); err != nil {
					t.Fatal(err)
				}
			}
			was, is := before.open(), n.open()
			if was.Beats(is) || !n.delivers(is) || bth.MTUWithin(n.mtu) < bth.MTUWithin(before.mtu) {
				t.Fatalf("%s on %+v became %s on %+v", was, before, is, n)
			}
		}
	})
}

func TestAdviceComesToAnEndWithWhatItPromised(t *testing.T) {
	forAnyNIC(t, func(t *rapid.T, n nic) {
		for range 2 {
			iface := n.inspect()
			expected := iface
			for _, a := range Advise(iface) {
				expected = a.Apply(expected)
				if err := n.run(a.Command(iface)); err != nil {
					t.Fatal(err)
				}
			}
			if got := n.inspect().best(); got != expected.best() {
				t.Fatalf("expected %s, and got %s on %+v", expected.best(), got, n)
			}
		}
		if left := Advise(n.inspect()); left != nil {
			t.Fatalf("%+v is still advised for %+v", left, n)
		}
		if best := cleared(n); n.queueLimit > 1 && best.open().Beats(n.open()) {
			t.Fatalf("%+v gets %s, and could get %s", n, n.open(), best.open())
		}
	})
}

func TestTheManualsTableIsWhatChooseDoes(t *testing.T) {
	page, err := os.ReadFile("../../../docs/connectx.md")
	must(t, err)
	_, table, _ := strings.Cut(string(page), "| NIC | Driver |")
	table, _, _ = strings.Cut(table, "\n\n")
	missing := maps.Clone(drivers)
	for _, line := range strings.Split(table, "\n")[2:] {
		cells := strings.Split(line, " | ")
		names := regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(cells[1], -1)
		if names == nil {
			t.Errorf("no driver in %q", line)
		}
		for _, name := range names {
			delete(missing, name[1])
			n, played := nics[name[1]]
			if !played {
				t.Fatalf("the tests know no %s", name[1])
			}
			var want []string
			for _, m := range firstModes(cleared(n), "auto") {
				want = append(want, strings.TrimPrefix(m.Label(), "xdp "))
			}
			want = append(want, strconv.Itoa(n.inspect().BestMTU()))
			if got := cells[2:7]; !slices.Equal(got, want) {
				t.Errorf("%s: the manual has %q, want %q", name[1], got, want)
			}
		}
	}
	if len(missing) > 0 {
		t.Errorf("the manual lacks %q", slices.Sorted(maps.Keys(missing)))
	}
}
