//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/test/testbed"
)

// match is one perftest program against roced. Each field of flags is split at spaces.
type match struct {
	test, both, ours string
	backend          string
	network          testbed.Options
	ipv6             bool
}

type row struct {
	perftest.Setup
	perftest.Result
	Counters rdma.Counters
}

func (m match) start(t *testing.T, rocedServes bool) (*testbed.Process, *testbed.RxeProcess) {
	t.Helper()
	n := testbed.New(t, m.network)
	ours := strings.Fields(fmt.Sprintf("perftest %s --interface %s --backend %s --json %s %s", m.test, testbed.Interface, m.backend, m.both, m.ours))
	theirs := strings.Fields(fmt.Sprintf("-d rxe0 -F -x %d %s", testbed.GID(m.ipv6), m.both))
	if m.ipv6 {
		ours = append(ours, "--ipv6")
	}
	if rocedServes {
		roced := n.A.StartRoced(ours...)
		roced.AwaitListener(perftest.DefaultPort)
		return roced, n.B.StartRxe("ib_"+m.test, append(theirs, n.A.IPv4.String())...)
	}
	rxe := n.B.StartRxe("ib_"+m.test, theirs...)
	rxe.AwaitListener(perftest.DefaultPort)
	return n.A.StartRoced(append(ours, n.B.IPv4.String())...), rxe
}

var reportLine = regexp.MustCompile(`(?m)^ (\d+) +(\d+) +` + testbed.PerftestFigure)

// play runs the match in both roles.
func (m match) play(t *testing.T) {
	t.Helper()
	for _, role := range []string{"client", "server"} {
		t.Run(strings.Join(strings.Fields(fmt.Sprint(m.test, " ", m.both, " ", m.backend, " ", role)), " "), func(t *testing.T) {
			t.Parallel()
			roced, rxe := m.start(t, role == "server")
			rows, report := parseRows(t, roced.Succeed()), rxe.Succeed()
			last, theirs := rows[len(rows)-1], rxe.Counters()
			equal(t, "the backend", last.Backend, m.backend)
			equal(t, "the family", last.Remote.Is6(), m.ipv6)
			equal(t, "roced's ICRC errors", last.Counters.ICRCErrors, 0)
			equal(t, "rxe's ICRC and UDP errors", theirs.ICRCErrors+theirs.UDPErrors, 0)
			equal(t, "the messages lost", last.Lost, 0)
			if last.Counters.RxPackets+theirs.ReceivedPackets == 0 {
				t.Fatal("no packet arrived at either end")
			}
			passive := strings.HasSuffix(m.test, "_lat") && (m.test[0] == 'r' || m.test[0] == 'a')
			if passive && role == "server" {
				equal(t, "the requests served", last.Counters.RxReadRequests+last.Counters.RxAtomicRequests > 0, true)
				return
			}
			if (last.Bandwidth == nil || last.Bandwidth.Mpps <= 0) && (last.Latency == nil || last.Latency.Average <= 0) {
				t.Fatalf("roced measured nothing: %+v", last.Result)
			}
			if !passive && !strings.Contains(m.both, "-D") {
				lines := reportLine.FindAllStringSubmatch(report, -1)
				equal(t, "perftest's size and count", fmt.Sprint(lines[len(lines)-1][1:]), fmt.Sprint([]any{last.Size, last.Iterations}))
			}
		})
	}
}

func parseRows(t *testing.T, output string) (rows []row) {
	t.Helper()
	for line := range strings.Lines(output) {
		rows = append(rows, row{})
		must(t, json.Unmarshal([]byte(line), &rows[len(rows)-1]))
	}
	if len(rows) == 0 {
		t.Fatal("roced printed no row")
	}
	return rows
}

func TestIBWriteBW(t *testing.T) {
	for _, backend := range backends {
		for _, flags := range []string{"-n 500", "-a -n 5", "-q 4 -n 200", "-b -n 200", "-a -b -q 2 -n 5", "-s 64 -t 16 -m 512 --report_gbits", "-D 2"} {
			match{test: "write_bw", both: flags, backend: backend, network: testbed.Options{MTU: 4200}}.play(t)
		}
	}
}

func TestEveryPerftestProgram(t *testing.T) {
	// UC and UD have no flow control, and rxepeer is slow.
	const paced = "--qp-rate 0.1"
	for i, m := range []match{
		{test: "write_lat"}, {test: "write_lat", both: "-s 5000 -n 300"}, {test: "write_lat", both: "-D 2"},
		{test: "read_bw", both: "-n 200"}, {test: "read_bw", both: "-b -o 4 -q 2 -n 100"}, {test: "read_lat"},
		{test: "send_bw", both: "-n 200"}, {test: "send_bw", both: "-b -n 200"}, {test: "send_bw", both: "-a -n 5"},
		{test: "send_bw", both: "-s 100 -n 5000"}, {test: "send_bw", both: "-D 2"}, {test: "send_lat"},
		{test: "atomic_bw"}, {test: "atomic_bw", both: "-A CMP_AND_SWAP"}, {test: "atomic_lat"},
		{test: "write_bw", both: "-c UC -n 50", ours: paced}, {test: "write_lat", both: "-c UC"},
		{test: "send_bw", both: "-c UC -s 4096 -n 200", ours: paced}, {test: "send_lat", both: "-c UC"},
		{test: "write_bw", both: "--reversed -n 200"}, {test: "send_bw", both: "--reversed -n 200"}, {test: "write_lat", both: "--reversed"},
		{test: "write_bw", both: "-i 1 -l16 -I 0 -Nq2 -n 320 --report_gbit --perform_warm"},
		{test: "send_bw", both: "-c UD", ours: paced}, {test: "send_lat", both: "-c UD"},
	} {
		m.backend, m.network.Lossless = backends[i%2], strings.Contains(m.both, "-c U")
		m.play(t)
	}
}

func TestPerftestOverIPv6AndThroughARouter(t *testing.T) {
	for i, test := range []string{"write_bw", "read_bw", "send_bw"} {
		for j, name := range []string{"IPv6", "routed", "routed IPv6"} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				match{
					test: test, both: "-n 100", backend: backends[(i+j)%2],
					ipv6: strings.Contains(name, "IPv6"), network: testbed.Options{Routed: strings.Contains(name, "routed")},
				}.play(t)
			})
		}
	}
}

func TestPerftestRunsUntilInterrupted(t *testing.T) {
	roced, _ := match{test: "write_bw", both: "--run_infinitely -D 1", backend: "xdp"}.start(t, false)
	roced.Await("two rows", func() bool { return strings.Count(roced.Stdout(), "\n") >= 2 })
	roced.Signal(syscall.SIGINT)
	rows := parseRows(t, roced.Succeed())
	if slices.ContainsFunc(rows, func(r row) bool { return r.Iterations == 0 }) {
		t.Errorf("a period had no message: %+v", rows)
	}
}

func TestAnIPv6GIDOnAnIPv4ConnectionIsNamed(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	roced := n.A.StartRoced("perftest", "write_bw", "--interface", testbed.Interface)
	roced.AwaitListener(perftest.DefaultPort)
	n.B.StartRxe("ib_write_bw", "-d", "rxe0", "-x", strconv.Itoa(testbed.GIDIPv6), n.A.IPv4.String())
	equal(t, "the exit status", roced.Wait(), 1)
	for _, want := range []string{n.B.IPv6.String(), "::ffff:" + n.A.IPv4.String(), " -x "} {
		if !strings.Contains(roced.Stderr(), want) {
			t.Errorf("the error lacks %q", want)
		}
	}
}
