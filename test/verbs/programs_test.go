//go:build interop

package verbs

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

// programs are those that need no connection manager. The pingpongs' -c checks the payload.
var programs = []string{
	"ibv_rc_pingpong -c", "ibv_rc_pingpong -c -e", "ibv_rc_pingpong -c -s 100000",
	"ibv_uc_pingpong -c", "ibv_uc_pingpong -c -e",
	"ibv_ud_pingpong -c -s 1024", "ibv_ud_pingpong -c -e -s 1024",
	"ibv_srq_pingpong -c", "ibv_srq_pingpong -c -e",
	"ib_write_bw", "ib_read_bw", "ib_send_bw", "ib_atomic_bw",
	"ib_write_lat", "ib_read_lat", "ib_send_lat", "ib_atomic_lat",
	"ib_write_bw -b -q 4", "ib_send_bw --use-srq", "ib_send_lat -c UD", "ib_send_lat -c UC -e",
}

// beyondSoftRoCE need what test/rxepeer lacks.
var beyondSoftRoCE = []string{"ibv_rc_pingpong -c -N", "ib_send_bw -a -n 5"}

var reports = regexp.MustCompile(`(?m)^(100 iters in | \d+ +(100|400|5) +` + testbed.PerftestFigure + `)`)

// starter starts one end of a program, given its arguments but for the GID's index.
type starter func(program string, arguments ...string) *testbed.Process

func withGID(start starter, index int) starter {
	return func(program string, arguments ...string) *testbed.Process {
		flags := []string{"-g", fmt.Sprint(index), "-n", "100"}
		if strings.HasPrefix(program, "ib_") {
			flags = []string{"-x", fmt.Sprint(index), "-n", "100", "-F"}
		}
		return start(program, append(flags, arguments...)...)
	}
}

func play(t *testing.T, commandLine string, server, client starter, address string) {
	t.Helper()
	words := strings.Fields(commandLine)
	testenv.NeedTools(t, words[0])
	listening := server(words[0], words[1:]...)
	listening.AwaitListener(tcpPort)
	report := client(words[0], append(words[1:], address)...).Succeed()
	if both := report + listening.Succeed(); !reports.MatchString(report) || strings.Contains(both, "invalid data") {
		t.Fatalf("the programs report:\n%s", both)
	}
}

func TestOnOneHostAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	r := newHost(t).MemoryRunner()
	start := withGID(r.Start, 0)
	for _, program := range append(programs, beyondSoftRoCE...) {
		t.Log(program)
		play(t, program, start, start, "localhost")
	}
	contains(t, r.Run("ibv_devinfo", "-v"), "roced0", "PORT_ACTIVE", "4096", "::ffff:127.0.0.1, RoCE v2", "::ffff:192.0.2.1", "::1, RoCE v2")
	contains(t, r.Run("ibv_devices"), "roced0")
}

func TestBetweenTwoDaemons(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{MTU: 4200, Offloads: true})
	a, b := n.A.StartDaemon("--backend", "xdp"), n.B.StartDaemon("--backend", "packet")
	server, client := a.Runner(), b.Runner()
	contains(t, server.Run("ibv_devinfo", "-v"), "GID[  0]:\t\t::ffff:192.0.2.1,", "GID[  1]:\t\t2001:db8::1,")
	for i, program := range append(programs, beyondSoftRoCE...) {
		t.Log(program)
		play(t, program, withGID(server.Start, i%2), withGID(client.Start, i%2), n.A.IPv4.String())
	}
	for _, d := range []*testbed.Daemon{a, b} {
		if c := d.Status().Counters; c.RxPackets == 0 || c.ICRCErrors != 0 {
			t.Errorf("the counters are %+v", c)
		}
	}
}

func TestAgainstSoftRoCE(t *testing.T) {
	for _, role := range []string{"server", "client"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			n := testbed.New(t, testbed.Options{})
			d := n.A.StartDaemon()
			ours := withGID(d.Runner().Start, 0)
			theirs := withGID(func(program string, arguments ...string) *testbed.Process {
				return n.B.StartRxe(program, arguments...).Process
			}, testbed.GIDIPv4)
			for _, program := range programs {
				if t.Log(program); role == "server" {
					play(t, program, ours, theirs, n.A.IPv4.String())
				} else {
					play(t, program, theirs, ours, n.B.IPv4.String())
				}
			}
			if c := d.Status().Counters; c.RxPackets == 0 || c.ICRCErrors != 0 {
				t.Errorf("the counters are %+v", c)
			}
		})
	}
}
