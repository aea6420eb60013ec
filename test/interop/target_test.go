//go:build interop

package interop

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	standing "github.com/roced/roced/internal/daemon/target"
	"github.com/roced/roced/test/testbed"
)

// visitTarget starts a perftest command line in host B against host A.
func visitTarget(n *testbed.Network, command string) *testbed.RxeProcess {
	words := strings.Fields(command)
	if !strings.Contains(command, "-x") {
		words = append(words, "-x", fmt.Sprint(testbed.GIDIPv4))
	}
	return n.B.StartRxe(words[0], append(words[1:], "-d", "rxe0", "-F", n.A.IPv4.String())...)
}

func awaitEmptyTarget(t *testing.T, daemon *testbed.Daemon) standing.Counters {
	t.Helper()
	daemon.Await("the client's leaving", func() bool { return daemon.Status().Perftest.Clients == 0 })
	status := daemon.Status()
	equal(t, "the queue pairs, regions and memory left", fmt.Sprint(len(status.QPs), status.Regions, status.Perftest.Memory), "0 0 0")
	return status.Perftest.Counters
}

func TestTheStandingTargetServesClientAfterClient(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{MTU: 4200})
	daemon := n.A.StartDaemon("--perftest")
	var served uint64
	serve := func(command string, requests uint64) {
		t.Helper()
		before := daemon.Status().Counters
		rows := reportLine.FindAllStringSubmatch(visitTarget(n, command).Succeed(), -1)
		served++
		equal(t, "the clients served after "+command, awaitEmptyTarget(t, daemon).Served, served)
		after := daemon.Status().Counters
		equal(t, "the requests of "+command, after.RxWriteRequests+after.RxReadRequests+after.RxAtomicRequests-
			before.RxWriteRequests-before.RxReadRequests-before.RxAtomicRequests, requests)
		last := rows[len(rows)-1]
		daemon.AwaitOutput(fmt.Sprintf(`"size": %s, "iterations": %s,`, last[1], last[2]))
	}
	serve("ib_write_bw", 5000)
	serve("ib_write_bw -a -n 5", 23*5)
	serve("ib_write_bw -q 4 -n 200", 800)

	before := daemon.Status().Counters.RxWriteRequests
	killed := visitTarget(n, "ib_write_bw -D 30")
	daemon.Await("traffic", func() bool { return daemon.Status().Counters.RxWriteRequests > before+100 })
	killed.Signal(syscall.SIGKILL)
	killed.Wait()
	equal(t, "the failures", awaitEmptyTarget(t, daemon).Failed, 1)
	daemon.AwaitOutput("left before the end of its test")

	serve("ib_write_bw", 5000)
	serve("ib_read_bw -q 2 -n 100", 200)
	serve("ib_atomic_bw -n 300", 300)
	serve(fmt.Sprint("ib_write_bw -n 101 -x ", testbed.GIDIPv6), 101)
	equal(t, "the ICRC errors", daemon.Status().Counters.ICRCErrors, 0)
}

func TestTheStandingTargetTurnsOtherTestsAwayWithAReason(t *testing.T) {
	const other = "serves only ib_write_bw"
	for command, reason := range map[string]string{
		"ib_write_lat": other, "ib_read_lat": other, "ib_send_bw": other, "ib_send_bw -q 3": other, "ib_send_lat": other,
		"ib_write_bw -b": other, "ib_write_bw --reversed": other, "ib_write_bw -c UC -n 5": other,
		"ib_write_bw -s 8388609 -n 5": "so -s cannot be more", "ib_write_bw -q 5": "raise --perftest-memory",
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			n := testbed.New(t, testbed.Options{})
			daemon := n.A.StartDaemon("--perftest", "--perftest-memory", "32MiB")
			if visitTarget(n, command).Wait() == 0 {
				t.Error("the client reports success")
			}
			daemon.AwaitOutput(reason)
			equal(t, "the failures", awaitEmptyTarget(t, daemon).Failed, 1)
		})
	}
}
