package service_test

import (
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

func TestFiftyKillsLeaveNoProgramAndNeverStopPing(t *testing.T) {
	testenv.NeedTools(t, "ping")
	n := testbed.New(t, testbed.Options{})
	attached := func() bool {
		wire, err := n.A.Netlink().LinkByName(testbed.Interface)
		must(t, err)
		return wire.Attrs().Xdp != nil && wire.Attrs().Xdp.Attached
	}
	ping := n.B.Start("ping", "-n", "-i", "0.02", n.A.IPv4.String())
	ping.AwaitOutput("icmp_seq=1 ")
	var slowest time.Duration
	var socket []string // the first daemon's, which each later one finds stale
	for kills, killed := 0, time.Now(); ; kills++ {
		daemon := n.A.StartDaemon(append(socket, "--backend", "xdp", "--qp-rate", "0.5")...)
		if socket == nil {
			socket = []string{"--socket", daemon.Socket}
		}
		daemon.Socket = socket[1]
		contains(t, startReceive(n, "--format", "44", "--backend", "packet", "--verify", "--size", "1MiB").Succeed(), "every byte matches")
		if slowest = max(slowest, time.Since(killed)); kills == 50 {
			break
		}
		before := daemon.Status().Counters.TxPackets
		receive := startReceive(n, "--format", "44", "--backend", "packet", "--verify", "--size", "4000000000")
		daemon.Await("data on the move", func() bool { return daemon.Status().Counters.TxPackets > before+500 })
		equal(t, "a program being attached", attached(), true)
		killed = time.Now()
		daemon.Kill()
		receive.Kill()
		testenv.Within(t, time.Second, "the program to go", func() bool { return !attached() })
	}
	ping.Signal(syscall.SIGINT)

	// A driver resets its rings when a program comes or goes, which may cost the echo that is in them.
	previous, lost, longestGap := 0, 0, 0
	for _, match := range regexp.MustCompile(`bytes from .* icmp_seq=(\d+)`).FindAllStringSubmatch(ping.Succeed(), -1) {
		sequence, _ := strconv.Atoi(match[1])
		previous, lost, longestGap = sequence, lost+sequence-previous-1, max(longestGap, sequence-previous-1)
	}
	sent, _ := strconv.Atoi(regexp.MustCompile(`(\d+) packets transmitted`).FindStringSubmatch(ping.Stdout())[1])
	t.Logf("at most %v from a kill to a checked transfer; %d of %d echoes lost, at most %d in a row", slowest, lost, sent, longestGap)
	if slowest > 5*time.Second || max(longestGap, sent-previous) > 5 {
		t.Error("one of these is past its bound")
	}
}
