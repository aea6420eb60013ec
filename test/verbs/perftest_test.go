//go:build interop

package verbs

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/test/testbed"
)

// cmMatch is roced perftest on host A, and Debian's perftest on a daemon on host B.
type cmMatch struct {
	network *testbed.Network
	// ours are the flags that give roced perftest its device.
	ours   []string
	daemon *testbed.Daemon
}

func newCMMatch(t *testing.T, ownNIC bool) *cmMatch {
	n := testbed.New(t, testbed.Options{MTU: 4200})
	m := &cmMatch{network: n, ours: []string{"--interface", testbed.Interface}, daemon: n.B.StartDaemon()}
	if !ownNIC {
		m.ours = []string{"--socket", n.A.StartDaemon().Socket}
	}
	return m
}

func (m *cmMatch) start(t *testing.T, ourLine, theirLine string, rocedServes bool) (roced, debian *testbed.Process) {
	t.Helper()
	n, ours := m.network, append(strings.Fields("perftest "+ourLine), m.ours...)
	theirLine = "ib_" + theirLine + " -F"
	if rocedServes {
		roced = n.A.StartRoced(ours...)
		roced.AwaitOutput("Waiting for a client on rdma_cm port")
		return roced, startLine(t, m.daemon.Runner(), theirLine+" HOST", n.A.IPv4.String())
	}
	debian = startLine(t, m.daemon.Runner(), theirLine, "")
	debian.Await("a listener", func() bool { return len(m.daemon.Status().CM.Listeners) > 0 })
	return n.A.StartRoced(append(ours, n.B.IPv4.String())...), debian
}

func TestOurPerftestMeetsDebiansThroughTheCM(t *testing.T) {
	for i, c := range []struct {
		line        string
		size, count int
	}{
		{"write_bw -R -n 100", 65536, 100}, {"write_bw -R -b -q 3 -n 20", 65536, 60},
		{"read_bw -R -o 4 -n 100", 65536, 100}, {"atomic_bw -R -n 100", 8, 100}, {"send_bw -R -n 100", 65536, 100},
		{"write_lat -R -n 20", 2, 20}, {"read_lat -R -n 20", 2, 20}, {"atomic_lat -R -n 20", 8, 20}, {"send_lat -R -n 20", 2, 20},
		{"send_bw -R -c UD -q 2 -n 20", 4096, 40}, {"send_lat -R -c UD -n 20", 2, 20},
		{"read_bw -z -x 0 -q 2 -n 20", 65536, 40},
	} {
		for j, role := range []string{"client", "server"} {
			t.Run(c.line+" "+role, func(t *testing.T) {
				t.Parallel()
				m := newCMMatch(t, (i+j)%2 == 0)
				roced, debian := m.start(t, c.line, c.line, role == "server")
				reports := []string{roced.Succeed(), debian.Succeed()}
				if strings.HasPrefix(c.line, "read_lat") || strings.HasPrefix(c.line, "atomic_lat") {
					reports = reports[j : j+1] // only the client measures
				}
				row := regexp.MustCompile(fmt.Sprintf(`(?m)^ %d +%d +%s`, c.size, c.count, testbed.PerftestFigure))
				for _, report := range reports {
					if !row.MatchString(report) {
						t.Errorf("no row matches %v in:\n%s", row, report)
					}
				}
				m.daemon.Await("the end of every connection", func() bool { return m.daemon.Status().CM.Connections == 0 })
			})
		}
	}
}

func TestOurPerftestEndsWhenItsPeerOverTheCMDies(t *testing.T) {
	for _, rocedServes := range []bool{false, true} {
		roced, debian := newCMMatch(t, rocedServes).start(t, "write_bw -R -D 100", "write_bw -R -D 100", rocedServes)
		roced.AwaitOutput("#bytes")
		debian.Signal(syscall.SIGTERM)
		fails(t, roced, 1, "the peer closed the connection")
	}
}

func TestOurPerftestTellsDashRFromDashZ(t *testing.T) {
	roced, _ := newCMMatch(t, true).start(t, "write_bw -R", "write_bw -z -x 0", true)
	fails(t, roced, 1, "the peer runs with -z, and this end with -R")
	roced, _ = newCMMatch(t, true).start(t, "write_bw -z", "write_bw -R", false)
	fails(t, roced, 1, "the peer runs with -R, and this end with -z")
}

func TestOurPerftestReachesTheStandingTargetThroughTheCM(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{})
	target, daemon := n.A.StartDaemon("--perftest"), n.B.StartDaemon()
	start := func(line string, ipv6 bool) *testbed.Process {
		return n.B.StartRoced(append(strings.Fields("perftest "+line), "--json", "--socket", daemon.Socket, n.A.IP(ipv6).String())...)
	}
	for i, line := range []string{"write_bw -R -q 2 -n 50", "read_bw -R -n 100 -s 1024", "atomic_bw -z -n 100"} {
		ipv6 := i == 1
		var row struct {
			perftest.Setup
			perftest.Result
		}
		must(t, json.Unmarshal([]byte(start(line, ipv6).Succeed()), &row))
		c := target.Status().Counters
		if served := []uint64{c.RxWriteRequests, c.RxReadRequests, c.RxAtomicRequests}[i]; served != 100 || row.Iterations != 100 || row.Remote != n.A.IP(ipv6) {
			t.Errorf("%s: the target served %d requests, and the client reports %+v", line, served, row)
		}
	}
	fails(t, start("send_bw -R", false), 1, "the peer runs write_bw")
	fails(t, start("write_bw -R -p 9", false), 1, "start the server first")
}
