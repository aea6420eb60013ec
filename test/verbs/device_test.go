//go:build interop

package verbs

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

func TestIbstatFollowsTheLinkWithinOneRun(t *testing.T) {
	testenv.NeedTools(t, "ibstat")
	d := newHost(t).StartDaemon()
	got := d.Runner().Run("sh", "-ec", `
		ibstat
		ip link set `+testbed.Interface+` down
		cd /sys/class/infiniband/roced0/ports/1
		until grep -q DOWN state; do sleep 0.02; done
		echo afterwards; ibstat roced0 1`)
	before, after, _ := strings.Cut(got, "afterwards")
	contains(t, before, "CA 'roced0'", "State: Active", "Physical state: LinkUp", "Rate: 25", "Link layer: Ethernet")
	contains(t, after, "State: Down", "Physical state: Disabled")
}

func TestPerftestReportsCounters(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	flags := strings.Fields("-F -x 0 -s 1024 -m 1024 -n 100 --report-counters counters/port_xmit_packets,counters/port_xmit_data,hw_counters/rx_write_requests")
	serving := n.A.StartDaemon().Runner()
	server := serving.Start("ib_write_bw", flags...)
	server.AwaitListener(tcpPort)
	report := n.B.StartDaemon().Runner().Run("ib_write_bw", append(flags, n.A.IPv4.String())...)
	server.Succeed()
	counted := func(name string) int {
		match := regexp.MustCompile(name + `=(\d+)`).FindStringSubmatch(report)
		if match == nil {
			t.Fatalf("%s is missing from:\n%s", name, report)
		}
		count, err := strconv.Atoi(match[1])
		must(t, err)
		return count
	}
	const wordsInAWrite = (12 + 16 + 1024 + 4) / 4
	if packets := counted("port_xmit_packets"); packets < 100 || counted("port_xmit_data") != packets*wordsInAWrite || counted("rx_write_requests") != 0 {
		t.Errorf("the client reports:\n%s", report)
	}
	if got := serving.Run("cat", "/sys/class/infiniband/roced0/ports/1/hw_counters/rx_write_requests"); got != "100\n" {
		t.Errorf("the server has counted %q writes", got)
	}
}

// perftest sets a static rate, and on any Ethernet device adds its own limiter.
func TestPerftestsStaticRateReachesTheQP(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	flags := strings.Fields("-F -x 0 -s 64 -t 1 -D 60 --rate_limit 2.5")
	n.A.StartDaemon().Runner().Start("ib_write_bw", flags...).AwaitListener(tcpPort)
	d := n.B.StartDaemon()
	client := d.Runner().Start("ib_write_bw", append(flags, n.A.IPv4.String())...)
	var qps []rdma.QPStatus
	client.Await("traffic", func() bool { qps = d.Status().QPs; return len(qps) == 1 && qps[0].SentPackets > 0 })
	if qps[0].Rate != 2.5e9 {
		t.Errorf("the limit is %g bit/s:\n%s", qps[0].Rate, client.Output())
	}
}

func TestHundredsOfEndpointsInOneProcess(t *testing.T) {
	contains(t, newHost(t).MemoryRunner().Run(cmScenarios(t), "many_endpoints", "127.0.0.1", "150"), "passed")
}

func TestAddressesKnowTheirInterface(t *testing.T) {
	h := newHost(t)
	h.Run("ip", "address", "add", "198.51.100.7/32", "dev", "lo")
	h.Run("ip", "address", "add", "fe80::7/64", "dev", testbed.Interface, "nodad")
	contains(t, h.StartDaemon().Runner().Run(cmScenarios(t), "other_interfaces", "198.51.100.7"), "passed")
}
