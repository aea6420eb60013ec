//go:build interop

package verbs

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

// cmScenarios returns the program in libverbs/rdmacm/test, which loads the sanitized libraries.
func cmScenarios(t *testing.T) string {
	t.Helper()
	return sanitizedProgram(t, "cm-scenarios", "rdmacm/test", "-lrdmacm", "-libverbs")
}

func TestCMScenariosUnderSanitizers(t *testing.T) {
	r, program := newHost(t).MemoryRunner(), cmScenarios(t)
	names := strings.Fields(r.Run(program, "list"))
	if len(names) < 12 {
		t.Fatalf("the scenarios are %v", names)
	}
	for _, name := range names {
		for _, host := range []string{"127.0.0.1", "2001:db8::1"} {
			contains(t, r.Run(program, name, host), "passed")
		}
	}
}

func TestAPeerHearsOfADeath(t *testing.T) {
	const disconnected, removed = "RDMA_CM_EVENT_DISCONNECTED\npassed", "RDMA_CM_EVENT_DEVICE_REMOVAL\npassed"
	n, program := testbed.New(t, testbed.Options{}), cmScenarios(t)
	a, b := n.A.StartDaemon(), n.B.StartDaemon()
	connect := func() (server, client *testbed.Process) {
		server = a.Runner().Start(program, "serving")
		server.AwaitOutput("listening")
		client = b.Runner().Start(program, "dialling", n.A.IPv4.String())
		server.AwaitOutput("connected")
		client.AwaitOutput("connected")
		return server, client
	}

	server, client := connect()
	client.Kill()
	contains(t, server.Succeed(), disconnected)
	server, client = connect()
	server.Kill()
	contains(t, client.Succeed(), disconnected)
	for _, d := range []*testbed.Daemon{a, b} {
		d.Await("an empty daemon", func() bool { s := d.Status(); return len(s.QPs)+s.CM.IDs+s.CM.Lingering == 0 })
	}

	server, client = connect()
	b.Signal(syscall.SIGTERM)
	contains(t, server.Succeed(), disconnected)
	contains(t, client.Succeed(), removed)
	b.Succeed()

	b = n.B.StartDaemon()
	server, _ = connect()
	a.Kill()
	contains(t, server.Succeed(), removed)
}

// weight is what a daemon holds.
type weight struct{ qps, regions, descriptors, mappings, goroutines, residentKiB int }

func weigh(t *testing.T, h *testbed.Host, d *testbed.Daemon) (w weight) {
	d.Await("the end of time-wait", func() bool { s := d.Status().CM; return s.IDs == 1 && s.Lingering == 0 })
	number := func(text []byte, pattern string) int {
		n, err := strconv.Atoi(string(regexp.MustCompile(pattern).FindSubmatch(text)[1]))
		must(t, err)
		return n
	}
	read := func(name string) []byte {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", d.PID(), name))
		must(t, err)
		return text
	}
	s := d.Status()
	w = weight{qps: len(s.QPs), regions: s.Regions, goroutines: 1 << 30, descriptors: 1 << 30}
	for range 3 { // the least, since our own questions linger for a moment
		time.Sleep(50 * time.Millisecond)
		descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.PID()))
		must(t, err)
		page := h.Run("bash", "-c", `exec 3<>/dev/tcp/127.0.0.1/9791; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3`)
		w.descriptors, w.goroutines = min(w.descriptors, len(descriptors)), min(w.goroutines, number([]byte(page), `\ngo_goroutines (\d+)`))
	}
	w.mappings, w.residentKiB = strings.Count(string(read("maps")), "memfd:"), number(read("status"), `VmRSS:\s*(\d+)`)
	return w
}

// The program holds its own heap, descriptors and mappings to what they were.
func TestTenThousandConnectionsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	const cycles = 10000
	h := newHost(t)
	d := h.StartDaemon()
	cmd := d.Runner().Command(cmScenarios(t), "cycles", h.IPv4.String(), fmt.Sprint(cycles))
	input, err := cmd.StdinPipe()
	must(t, err)
	p := h.StartCommand(cmd)
	p.Deadline = 5 * time.Minute
	p.AwaitOutput("warm")
	before := weigh(t, h, d)
	_, _ = io.WriteString(input, "\n")
	p.AwaitOutput("done")
	after := weigh(t, h, d)
	_, _ = io.WriteString(input, "\n")
	contains(t, p.Succeed(), "passed")

	t.Logf("before: %+v; after: %+v", before, after)
	const heapSwing = 4 << 10 // the collector's; internal/ipc/client's test weighs the live heap
	if after.residentKiB <= before.residentKiB+heapSwing {
		after.residentKiB = before.residentKiB
	}
	const gatherers = 4 // the metrics' own goroutines, which come and go while they count
	if after.goroutines <= before.goroutines+gatherers {
		after.goroutines = before.goroutines
	}
	if c := d.Status().CM.Counters; after != before || c.Established != 2*(cycles+cycles/10) || c.TimedOut+c.Unmatched != 0 {
		t.Errorf("%+v", c)
	}
}

// cmPair is a server's command line and a client's, in which HOST stands for the server's address.
type cmPair struct {
	server, client string
	report         string // a pattern for the client's output
	ipv4Only       bool
}

const (
	perftestReport = `(?m)^ \d+ +(100|400) +` + testbed.PerftestFigure
	examplesReport = `test complete\nreturn status 0`
)

func cmPairs() []cmPair {
	pairs := []cmPair{
		{"rping -s -V -C 20 -S 60000 -a ::", "rping -c -V -v -C 20 -S 60000 -a HOST", "ping data: rdma-ping-19: ", false},
		{"rping -s -V -C 5 -q -a ::", "rping -c -V -v -C 5 -q -a HOST", "ping data: rdma-ping-4: ", false},
		{"ucmatose -c 20 -m", "ucmatose -c 20 -m -s HOST", examplesReport, true},
		{"ucmatose -b HOST -t 104", "ucmatose -t 104 -s HOST", examplesReport, false},
		{"udaddy -b HOST -c 3", "udaddy -c 3 -s HOST", examplesReport, false},
		{"rdma_server -s HOST", "rdma_client -s HOST", "rdma_client: end 0", false},
	}
	for _, test := range []string{
		"ib_write_bw", "ib_read_bw", "ib_send_bw", "ib_atomic_bw", "ib_write_lat", "ib_read_lat", "ib_send_lat", "ib_atomic_lat",
		"ib_write_bw -b -q 4", "ib_send_lat -c UD",
	} {
		test += " -R -F -n 100"
		pairs = append(pairs, cmPair{test, test + " HOST", perftestReport, true})
	}
	return pairs
}

// arena is where a pair plays.
type arena struct {
	server, client *testbed.Runner
	address        string
	// listens reports whether the server's daemon has a listener.
	listens func() bool
}

func startLine(t *testing.T, r *testbed.Runner, line, address string) *testbed.Process {
	t.Helper()
	words := strings.Fields(strings.ReplaceAll(line, "HOST", address))
	testenv.NeedTools(t, words[0])
	return r.Start(words[0], words[1:]...)
}

func (a *arena) finish(t *testing.T, pair cmPair, server *testbed.Process) {
	t.Helper()
	if report := startLine(t, a.client, pair.client, a.address).Succeed(); !regexp.MustCompile(pair.report).MatchString(report) {
		t.Fatalf("%s reports:\n%s", pair.client, report)
	}
	server.Succeed()
}

func (a *arena) play(t *testing.T, pair cmPair) {
	t.Helper()
	t.Log(pair.client, a.address)
	server := startLine(t, a.server, pair.server, a.address)
	server.Await("a listener", a.listens)
	a.finish(t, pair, server)
}

// playOverTCP is for programs that meet on a TCP port first.
func (a *arena) playOverTCP(t *testing.T, port uint16, pair cmPair) {
	t.Helper()
	t.Log(pair.client, a.address)
	server := startLine(t, a.server, pair.server, a.address)
	server.AwaitListener(port)
	a.finish(t, pair, server)
}

func onOneHost(t *testing.T) *arena {
	r := newHost(t).MemoryRunner()
	r.Start("sleep", "600") // keeps one daemon for all the programs
	return &arena{r, r, "127.0.0.1", func() bool { return strings.Contains(r.Run(testbed.Roced(t), "status"), "LISTENER") }}
}

func betweenDaemons(t *testing.T, options testbed.Options) (*arena, *testbed.Network, [2]*testbed.Daemon) {
	n := testbed.New(t, options)
	a, b := n.A.StartDaemon("--backend", "xdp"), n.B.StartDaemon("--backend", "packet")
	return &arena{a.Runner(), b.Runner(), n.A.IPv4.String(), func() bool { return len(a.Status().CM.Listeners) > 0 }}, n, [2]*testbed.Daemon{a, b}
}

func inBothArenas(t *testing.T, test func(*testing.T, *arena)) {
	t.Run("on one host as an ordinary user", func(t *testing.T) { test(t, onOneHost(t)) })
	t.Run("between two daemons", func(t *testing.T) {
		a, _, daemons := betweenDaemons(t, testbed.Options{MTU: 4200, Offloads: true})
		test(t, a)
		for _, d := range daemons {
			if s := d.Status(); s.CM.Counters.Established == 0 || s.Counters.RxPackets == 0 || s.Counters.ICRCErrors != 0 {
				t.Errorf("the counters are %+v and %+v", s.CM.Counters, s.Counters)
			}
		}
	})
}

func TestProgramsThatNeedTheCM(t *testing.T) {
	t.Parallel()
	inBothArenas(t, func(t *testing.T, a *arena) {
		for _, pair := range cmPairs() {
			a.play(t, pair)
		}
	})
}

// qperf reports a failed test, but exits with 0.
func TestQperf(t *testing.T) {
	const tests = "rc_bw rc_bi_bw rc_lat rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw rc_rdma_write_lat rc_rdma_write_poll_lat " +
		"rc_compare_swap_mr rc_fetch_add_mr ver_rc_compare_swap ver_rc_fetch_add"
	report := strings.ReplaceAll(tests+" ", " ", `:\n +\w+ += +[0-9.,]*[1-9][0-9.,]* .*\n`)
	inBothArenas(t, func(t *testing.T, a *arena) {
		t.Parallel() // each test takes a second, however fast the machine
		a.playOverTCP(t, 19765, cmPair{server: "qperf", client: "qperf HOST -cm1 -t 1 " + tests + " quit", report: "^" + report + "quit:\n$"})
	})
}

func TestTsharkDissectsEveryCMMessage(t *testing.T) {
	testenv.NeedTools(t, "tshark")
	a, n, daemons := betweenDaemons(t, testbed.Options{Routed: true})
	capture := n.B.Capture()
	for _, a.address = range []string{n.A.IPv4.String(), n.A.IPv6.String()} {
		for _, pair := range cmPairs()[1:6] {
			if !pair.ipv4Only {
				a.play(t, pair)
			}
		}
	}
	fails(t, startLine(t, a.client, "rping -c -C 1 -a HOST", a.address), 255, "RDMA_CM_EVENT_REJECTED, error 8")

	// A server that does not answer gets a second REQ, which earns an MRA. Its client then withdraws.
	server := startLine(t, a.server, "rping -s -C 1 -a HOST", a.address)
	server.Await("a listener", a.listens)
	stop(server)
	before := daemons[0].Status().CM.Counters // the earlier connections may have had duplicates
	client := startLine(t, a.client, "rping -c -C 1 -a HOST", a.address)
	client.Await("a duplicate", func() bool {
		c := daemons[0].Status().CM.Counters
		return c.Requests > before.Requests && c.Duplicates > before.Duplicates
	})
	client.Kill()
	server.Await("the withdrawal", func() bool { return daemons[0].Status().CM.Counters.RejectedByPeer > before.RejectedByPeer })
	server.Kill()

	file := capture.Save()
	tshark := func(filter string, fields ...string) string {
		const likeSoftRoCE = "udp.ignore_ipv6_zero_checksum:TRUE"
		return n.Router.Run("tshark", append([]string{"-r", file, "-n", "-o", likeSoftRoCE, "-Y", filter}, fields...)...)
	}
	if complaints := tshark("infiniband.bth.destqp == 1 && (_ws.expert || _ws.malformed || !infiniband.mad)",
		"-T", "fields", "-e", "frame.number", "-e", "_ws.col.Info", "-e", "_ws.expert.message"); complaints != "" {
		t.Errorf("tshark complains of:\n%s", complaints)
	}
	kinds := tshark("infiniband.mad.mgmtclass == 7", "-T", "fields", "-e", "infiniband.mad.attributeid")
	contains(t, kinds, "0x0010", "0x0011", "0x0012", "0x0013", "0x0014", "0x0015", "0x0016", "0x0017", "0x0018")
	if decoded := n.Router.Run(testbed.Roced(t), "decode", file); strings.Count(decoded, " CM ") != strings.Count(kinds, "\n") || strings.Contains(decoded, "icrc=bad") {
		t.Errorf("tshark found %d messages, and roced decode:\n%s", strings.Count(kinds, "\n"), decoded)
	}
}
