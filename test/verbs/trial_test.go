//go:build interop

package verbs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

// checkedPing sends, reads and writes 15 packets at a time within one run, and compares every byte.
const checkedPing = `rping -s -V -C 30 -S 60000 &
	until "$0" status | grep -q LISTENER; do sleep 0.02; done
	rping -c -V -C 30 -S 60000 -a 127.0.0.1; wait $!`

func trialRunner(t *testing.T, flags ...string) *testbed.Runner {
	r := newHost(t).MemoryRunner()
	r.Flags = append(r.Flags, flags...)
	return r
}

func figure(t *testing.T, text, pattern string) int {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("%q is missing from:\n%s", pattern, text)
	}
	n, err := strconv.Atoi(match[1])
	must(t, err)
	return n
}

func TestCheckedDataSurvivesEachFaultOnTheMemoryLink(t *testing.T) {
	for _, c := range []struct{ rule, recovery, counter string }{
		{"drop 2%", "selective", "retransmitted_packets"}, {"drop 2% in", "go-back-n", "retransmitted_packets"},
		{"corrupt 2% out", "selective", "icrc_errors"}, {"duplicate 5%", "selective", "duplicate_request"},
		{"reorder 5%", "selective", "kept_packets"}, {"delay 2ms 2%", "selective", "kept_packets"},
		{"ecn 2%", "selective", "rp_cnp_handled"},
	} {
		t.Run(c.rule, func(t *testing.T) {
			// Only data is hit: a lost CM message is sent again after seconds.
			r := trialRunner(t, "--stats", "--require-traffic", "--recovery", c.recovery)
			for _, opcode := range []string{"RC_RDMA_WRITE_MIDDLE", "RC_RDMA_READ_RESPONSE_MIDDLE"} {
				r.Flags = append(r.Flags, "--fault", c.rule+" seed=1 opcode="+opcode)
			}
			p := r.Start("sh", "-ec", checkedPing, testbed.Roced(t))
			p.Succeed()
			hits := figure(t, p.Stderr(), `fault 1 .* hit ([1-9]\d*) `) + figure(t, p.Stderr(), `fault 2 .* hit ([1-9]\d*) `)
			if count := figure(t, p.Stderr(), c.counter+`=(\d+)`); c.counter == "icrc_errors" && count > hits {
				t.Errorf("%d packets were corrupted, and %d failed their ICRC", hits, count)
			}
			if c.recovery == "go-back-n" && strings.Contains(p.Stderr(), "kept_packets") {
				t.Error("go-back-N kept early packets")
			}
		})
	}
}

func TestARunsCaptureIsWholeWhenItEnds(t *testing.T) {
	testenv.NeedTools(t, "tshark")
	r := trialRunner(t, "--stats", "--capture", "run.pcapng", "--fault", "drop opcode=RC_RDMA_WRITE_MIDDLE nth=5 count=3")
	p := r.Start("sh", "-ec", checkedPing, testbed.Roced(t))
	p.Succeed()
	frames := newHost(t).Run("tshark", "-r", filepath.Join(r.Directory, "run.pcapng"), "-Y", "infiniband", "-T", "fields", "-e", "frame.interface_name")
	captured, dropped := strings.Count(frames, "\n"), strings.Count(frames, "lo local dropped: fault_rule")
	if sent := figure(t, p.Stderr(), `sent (\d+) packets`); captured < sent || dropped != 3 {
		t.Errorf("of %d packets tshark finds %d, and %d that the rule dropped", sent, captured, dropped)
	}
	if left, _ := filepath.Glob(r.Directory + "/*/run-*"); left != nil {
		t.Errorf("%v outlives the run", left)
	}
}

func TestATrialKeepsTheProgramsSignalsAndStatus(t *testing.T) {
	r := trialRunner(t, "--stats", "--require-traffic")
	fails(t, r.Start("true"), 1, "nothing went over roced")
	fails(t, r.Start("sh", "-c", "exit 42"), 42, "sent 0 packets")
	fails(t, r.Start("sh", "-c", "kill -USR1 $$"), -1, "sent 0 packets")
	fails(t, r.Start("/etc/passwd"), 126, "permission denied")
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1} {
		p := r.Start("sh", "-c", fmt.Sprintf("trap 'exit 7' %d; echo ready; while sleep 0.05; do :; done", signal))
		p.AwaitOutput("ready")
		p.Signal(signal)
		fails(t, p, 7, "sent 0 packets")
	}
	p := r.Start("sh", "-c", `echo "$ROCED_SOCKET $$ ready"; exec sleep 100`)
	p.AwaitOutput("ready")
	p.Kill()
	left := strings.Fields(p.Stdout())
	testenv.Eventually(t, "the daemon and the program to end", func() bool {
		_, errDaemon := os.Stat(filepath.Dir(left[0]))
		_, errProgram := os.Stat("/proc/" + left[1] + "/fd/0")
		return errDaemon != nil && errProgram != nil
	})
}

func TestATrialHarmsNoOtherRun(t *testing.T) {
	r := trialRunner(t, "--fault", "drop")
	r.Start("sh", "-c", "echo ready; exec sleep 100").AwaitOutput("ready")
	r.Flags = []string{"--memory"}
	r.Run("sh", "-ec", checkedPing, testbed.Roced(t))
}

func TestBadRunFlagsAreExplained(t *testing.T) {
	r := newHost(t).MemoryRunner()
	for flags, message := range map[string]string{
		"--fault lose": "unknown action", "--stats --socket x": "a daemon of its own", "--memory --interface wire": "give one",
		"--interface absent": "ip link lists them", "--capture /absent/x": "--capture: open", "--capture=-": "give --capture a file",
	} {
		r.Flags = strings.Fields(flags)
		fails(t, r.Start("true"), 1, message)
	}
}

func TestRulesMeetPacketsWithinAnOrdinaryDaemon(t *testing.T) {
	h := newHost(t)
	d := h.StartDaemon()
	r := d.Runner()
	server := r.Start("rping", "-s", "-V", "-S", "60000")
	server.Await("a listener", func() bool { return len(d.Status().CM.Listeners) > 0 })
	client := r.Start("rping", "-c", "-V", "-S", "60000", "-a", h.IPv4.String())
	pings := func(more uint64) {
		t.Helper()
		want := d.Status().Counters.RxWriteRequests + more
		client.Await("checked pings", func() bool { return d.Status().Counters.RxWriteRequests > want })
	}
	for round := range uint64(3) { // rules come and go under traffic
		pings(10)
		d.Command("fault", "add", "corrupt", "--direction", "in", "--opcode", "RC_RDMA_WRITE_FIRST", "--count", "1")
		client.Await("a bad ICRC", func() bool { return d.Status().Counters.ICRCErrors > round })
		d.Command("fault", "clear")
	}
	pings(10)
	if got := d.Status().Counters.ICRCErrors; got != 3 {
		t.Errorf("three packets were corrupted, and %d failed their ICRC", got)
	}
	processes := []string{fmt.Sprint(server.PID(), " rping"), fmt.Sprint(client.PID(), " rping")}
	contains(t, d.Command("status"), processes...)
	contains(t, d.Command("top", "-n", "1", "-i", "50ms"), processes...)
}
