package service_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

// processField returns a number from a line of /proc/PID/status.
func processField(t *testing.T, p *testbed.Process, name string) int {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	must(t, err)
	value, err := strconv.Atoi(string(regexp.MustCompile(name + `:\s*(\d+)`).FindSubmatch(text)[1]))
	must(t, err)
	return value
}

func TestTheLongestTransferTakesConstantMemory(t *testing.T) {
	n := testbed.New(t, testbed.Options{MTU: 4200, Offloads: true})
	daemon := n.A.StartDaemon("--backend", "packet")
	before := processField(t, daemon.Process, "VmHWM")
	contains(t, startReceive(n, "--backend", "packet", "--verify", "--size", "4294967295").Succeed(), "every byte matches")
	equal(t, "the bytes", daemon.AwaitTransfer(1).Bytes, 1<<32-1)
	if grown := processField(t, daemon.Process, "VmHWM") - before; grown > 16<<10 {
		t.Errorf("the daemon grew by %d KiB", grown)
	}
	daemon.Signal(syscall.SIGTERM)
	daemon.Succeed()
	equal(t, "the log lines of the transfer", len(regexp.MustCompile(`transfer complete.*"gbit_per_second"`).FindAllString(daemon.Stderr(), -1)), 1)
}

func TestAFileIsFetchedFromAnOffsetOverIPv6(t *testing.T) {
	n, directory, content := testbed.New(t, testbed.Options{}), t.TempDir(), testenv.Noise(1, 9<<20)
	source, out := filepath.Join(directory, "source"), filepath.Join(directory, "out")
	must(t, os.WriteFile(source, content, 0o600))
	n.A.StartDaemon("--source", source, "--allow", n.B.IPv6.String())
	n.B.StartRoced("receive", n.A.IPv6.String(), "--interface", testbed.Interface, "--offset", "12345", "--size", "8MiB", "--out", out).Succeed()
	got, err := os.ReadFile(out)
	must(t, err)
	testenv.SameBytes(t, "the file", got, content[12345:][:8<<20])
}

func start(length uint32) []byte {
	return datagram.Datagram{
		QPValid: true, QP: datagram.QPInfo{RemoteQPN: 0x11, LocalQPN: 0x12},
		TransferValid: true, Start: true, Transfer: datagram.Transfer{Length: length, UDPPort: 0x3412},
	}.Append(nil)
}

func TestRefusalsAreCountedAndLoggedAtABoundedRateAndNeverAnswered(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	daemon, capture := n.A.StartDaemon(), n.B.Capture()
	n.B.SendControl(netip.MustParseAddr("192.0.2.255"), start(1))
	for range 100 {
		n.B.SendControl(n.A.IPv4, make([]byte, 64))
		n.B.SendControl(n.A.IPv4, nil)
	}
	n.B.SendControl(n.A.IPv4, start(0))
	equal(t, "an empty transfer's outcome", daemon.AwaitTransfer(1).Outcome, connmgr.Complete)
	refused := daemon.Status().Control.Refused
	equal(t, "the counts", [3]uint64{refused[policy.NewerFormat], refused[policy.WrongLength], refused[policy.NotUnicast]}, [3]uint64{100, 100, 1})
	if lines := strings.Count(daemon.Stderr(), "the newer format, which is unsupported"); lines == 0 || lines > 20 {
		t.Errorf("100 datagrams gave %d log lines", lines)
	}
	equal(t, "the frames on the wire", len(capture.Frames()), 202)
}

func TestTheDatagramsUDPPortIsUsedOnlyWhenAskedFor(t *testing.T) {
	for flags, want := range map[string]int{"": 4791, "--honor-udp-port": 0x3412} {
		n := testbed.New(t, testbed.Options{})
		daemon, capture := n.A.StartDaemon(strings.Fields(flags)...), n.B.Capture()
		n.B.SendControl(n.A.IPv4, start(1))
		daemon.Await("a packet", func() bool { return len(capture.Frames()) > 1 })
		data := capture.Frames()[1]
		equal(t, "the port", int(data[36])<<8|int(data[37]), want)
	}
}

func TestControlPortZeroListensToNothing(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	daemon := n.A.StartDaemon("--control-port", "0")
	receive := startReceive(n, "--verify", "--size", "1")
	equal(t, "the exit status", receive.Wait(), 1)
	contains(t, receive.Stderr(), "nothing listens")
	contains(t, daemon.Command("status"), "packet, raw mode", "icrc_errors", "off\n")
}

func TestADaemonThatIsKilledInAFloodLeavesNothingBehind(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL} {
		daemon := n.A.StartDaemon("--backend", "xdp")
		receive := startReceive(n, "--verify", "--size", "4000000000")
		daemon.Await("a flood", func() bool { return daemon.Status().Counters.TxPackets > 10000 })
		daemon.Signal(signal)
		daemon.Wait() // first, or the receiver's leaving could fail the transfer
		receive.Signal(signal)
		if receive.Wait(); signal == syscall.SIGTERM {
			daemon.Succeed()
			contains(t, daemon.Stderr(), "transfer cancelled", "stopped")
			equal(t, "the socket being gone", os.IsNotExist(func() error { _, err := os.Stat(daemon.Socket); return err }()), true)
		}
	}
	testenv.Eventually(t, "the XDP program to go", func() bool {
		wire, err := n.A.Netlink().LinkByName(testbed.Interface)
		return err == nil && (wire.Attrs().Xdp == nil || !wire.Attrs().Xdp.Attached)
	})
}

func TestOneOfTwoLossyPeersIsKilled(t *testing.T) {
	_, hosts := testbed.NewSwitch(t, 3)
	daemon := hosts[0].StartDaemon("--qp-rate", "0.5")
	daemon.Command("fault", "add", "drop", "--direction", "both", "--probability", "0.01")
	var receivers []*testbed.Process
	for _, host := range hosts[1:] {
		receivers = append(receivers, host.StartRoced("receive", hosts[0].IPv4.String(), "--interface", testbed.Interface, "--verify", "--size", "128MiB"))
	}
	daemon.Await("both transfers", func() bool {
		qps := daemon.Status().QPs
		return len(qps) == 2 && qps[0].AckedPackets > 1000 && qps[1].AckedPackets > 1000
	})
	receivers[0].Signal(syscall.SIGKILL)
	receivers[1].Succeed()
	daemon.Await("both outcomes", func() bool { c := daemon.Status().Control.Counters; return c.Complete == 1 && c.Failed == 1 })
	daemon.Await("an idle daemon", func() bool {
		before := cpuTicks(t, daemon.Process)
		time.Sleep(300 * time.Millisecond)
		return cpuTicks(t, daemon.Process) == before
	})
}

func cpuTicks(t *testing.T, p *testbed.Process) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID()))
	must(t, err)
	return fmt.Sprint(strings.Fields(string(text))[13:15])
}

func TestFaultRulesActOnARunningDaemon(t *testing.T) {
	for action, counter := range map[string]string{
		"drop": "packet_seq_err", "reorder": "packet_seq_err", "corrupt": "packet_seq_err", "delay --delay 20ms": "packet_seq_err", "ecn": "rp_cnp_handled",
	} {
		n := testbed.New(t, testbed.Options{})
		daemon := n.A.StartDaemon()
		daemon.Command(strings.Fields("fault add " + action + " --direction out --nth 3")...)
		startReceive(n, "--verify", "--size", "1MiB", "--recovery", "go-back-n").Succeed() // or reordering draws no NAK
		var rules []struct{ Hits int }
		var status struct{ Counters map[string]int }
		must(t, json.Unmarshal([]byte(daemon.Command("fault", "clear", "--json")), &rules))
		must(t, json.Unmarshal([]byte(daemon.Command("status", "--json")), &status))
		equal(t, action+": the hits and "+counter, fmt.Sprint(rules, status.Counters[counter] > 0), "[{1}] true")
	}
}

func TestTheDemoRunsWithAnyRights(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedTools(t, "setpriv", "unshare")
	roced := testbed.Roced(t)
	for wrapper, want := range map[string][]string{
		"env": {"veth pair\n", "xdp (copy mode)"},
		"setpriv --reuid 65534 --regid 65534 --clear-groups": {"user namespace", "packet (raw mode)"},
		"unshare --user": {"memory link", "memory (ring mode)"},
	} {
		command := append(strings.Fields(wrapper), roced, "demo", "--size", "50000001")
		demo := exec.Command(command[0], command[1:]...)
		demo.Dir = "/"
		output, err := demo.CombinedOutput()
		contains(t, string(output), append(want, "verified  every byte", "bit/s")...)
		must(t, err)
	}
}
