//go:build interop

package verbs

import (
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/test/testbed"
)

func TestTheStandingTargetServesClientsOfTheConnectionManager(t *testing.T) {
	n := testbed.New(t, testbed.Options{MTU: 4200})
	target, runner := n.A.StartDaemon("--perftest"), n.B.StartDaemon().Runner()
	start := func(command string) *testbed.Process {
		words := strings.Fields(command)
		return runner.Start(words[0], append(words[1:], "-F", n.A.IPv4.String())...)
	}
	requests := func() uint64 {
		c := target.Status().Counters
		return c.RxWriteRequests + c.RxReadRequests + c.RxAtomicRequests
	}
	awaitEmpty := func() {
		t.Helper()
		target.Await("an empty target", func() bool {
			s := target.Status()
			return s.Perftest.Clients+len(s.QPs)+s.Regions+s.CM.Connections == 0
		})
	}
	serve := func(command string, want uint64) {
		t.Helper()
		before, served := requests(), target.Status().Perftest.Counters.Served
		start(command).Succeed()
		awaitEmpty()
		if got := requests() - before; got != want || target.Status().Perftest.Counters.Served != served+1 {
			t.Fatalf("%s: %d requests, want %d and a client served", command, got, want)
		}
	}
	serve("ib_write_bw -R -n 100", 100)
	serve("ib_write_bw -R -a -n 5", 23*5)
	serve("ib_read_bw -R -q 4 -n 100 -s 1024", 400)
	serve("ib_atomic_bw -R -n 100", 100)
	serve("ib_write_bw -z -x 0 -q 2 -n 100", 200)

	before, killed := requests(), start("ib_write_bw -R -D 30")
	target.Await("traffic", func() bool { return requests() > before })
	killed.Signal(syscall.SIGTERM)
	killed.Wait()
	awaitEmpty()
	if start("ib_write_lat -R").Wait() == 0 {
		t.Error("a latency test reports success")
	}
	target.AwaitOutput("serves only ib_write_bw")
	awaitEmpty()
	serve("ib_write_bw -R -n 100", 100)
}
