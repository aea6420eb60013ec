package service_test

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/roced/roced/test/testbed"
)

// Only the rules that time has no part in are held here, since the hosts may stall. test/sim holds the rest.
func TestLossyTrafficRepeatsItselfAndAddsUp(t *testing.T) {
	n, file := testbed.New(t, testbed.Options{}), filepath.Join(t.TempDir(), "c.pcapng")
	target := n.A.StartDaemon("--perftest")
	capture := startCapture(t, n.A, target, "-w", file)
	target.Command("fault", "add", "drop", "--direction", "both", "--probability", "0.02")
	for _, test := range []string{"write_bw", "read_bw"} {
		n.B.StartRoced("perftest", test, n.A.IPv4.String(), "-n", "20", "-q", "3", "--interface", testbed.Interface).Succeed()
	}
	capture.Signal(syscall.SIGINT)
	capture.Succeed()
	s := summarize(t, n.A, file)
	equal(t, "whether packets were repeated", s.Flows[0].Retransmitted+s.Flows[1].Retransmitted > 0, true)
	for _, v := range s.Violations {
		if t.Log(v); v.Rule != "go-back-to-nak" && v.Rule != "rnr-wait" {
			t.Fail()
		}
	}
}
