package service_test

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/daemon/backoff"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

const (
	attachCall = "BPF_LINK_CREATE"
	// exitConfig stops systemd's restarts, and exitFailure does not.
	exitConfig, exitFailure = 78, 1
)

// startTraced runs a roced command on xdp, with its bpf calls in its standard error. Later flags win.
func startTraced(t *testing.T, h *testbed.Host, command string) *testbed.Process {
	testenv.NeedTools(t, "strace")
	words := strings.Fields(command)
	arguments := []string{"-D", "-f", "-qq", "-e", "trace=bpf", "-e", "signal=none", testbed.Roced(t), words[0], "--interface", testbed.Interface, "--backend", "xdp"}
	if words[0] == "serve" {
		arguments = append(arguments, "--socket", "s")
	}
	return h.Start("strace", slices.Concat(arguments, words[1:])...)
}

func TestAFailedStartAttachesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	n := testbed.New(t, testbed.Options{})
	for name, text := range map[string]string{"mtu.toml": "\nmtu = 4096", "typo.toml": "mut = 1024", "file": ""} {
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
	hold := func(held io.Closer, err error) error {
		if err == nil {
			t.Cleanup(func() { held.Close() })
		}
		return err
	}
	must(t, n.A.Do(func() error { return hold(net.Listen("tcp", ":9000")) }))
	must(t, n.A.Do(func() error { return hold(net.ListenPacket("udp", ":9000")) }))
	must(t, hold(net.Listen("unix", "taken")))

	const receive = "receive 192.0.2.2 --size 1 --verify "
	for _, c := range []struct {
		command string
		status  int
		message string
	}{
		{"serve --mtu 4096", exitConfig, "needs a link MTU of"},
		{"serve --config mtu.toml", exitConfig, "line 2: path MTU 4096"},
		{"serve --config typo.toml", exitConfig, "there is no key"},
		{"serve --config absent.toml", exitConfig, "no such file"},
		{"serve --cpu 1000-1023", exitConfig, "pin the loop"},
		{"serve --qp-rate 1e-12", exitConfig, "--qp-rate"},
		{"serve --source absent --allow 192.0.2.2", exitConfig, "--source"},
		{"serve --socket file", exitConfig, "other than a socket"},
		{"serve --socket file/s", exitConfig, "not a directory"},
		{"serve --metrics 192.0.2.77:9791", exitConfig, "cannot assign"},
		{"serve --back-off absent", exitConfig, "--back-off"},
		{"serve --socket taken", exitFailure, "another daemon"},
		{"serve --metrics :9000", exitFailure, "--metrics"},
		{"serve --control-port 9000", exitFailure, "--control-port"},
		{"serve --perftest --perftest-port 9000", exitFailure, "--perftest-port"},
		{"serve --interface absent", exitFailure, "absent"},
		{receive + "--mtu 4096", exitConfig, "needs a link MTU of"},
		{receive + "--mtu 1000", exitConfig, "cannot be 1000"},
		{receive + "--cpu 1000", exitConfig, "pin the loop"},
		{receive + "--out absent/data", exitFailure, "absent/data"},
		{"receive 192.0.2.1 --size 1 --out data", exitFailure, "own address"},
		{"receive 198.51.100.1 --size 1 --out data", exitFailure, "no unicast route"},
		{"perftest write_bw --cpu 1000", exitConfig, "pin the loop"},
		{"perftest write_bw --address 192.0.2.77", exitConfig, "not an address of"},
		{"perftest write_bw -p 9000", exitFailure, "another -p"},
	} {
		p := startTraced(t, n.A, c.command)
		if status := p.Wait(); status != c.status || !strings.Contains(p.Stderr(), c.message) || strings.Contains(p.Stderr(), attachCall) {
			t.Errorf("%s: want status %d, %q and no %s; the status is %d", c.command, c.status, c.message, attachCall, status)
		}
	}
	left, err := filepath.Glob("*")
	must(t, err)
	equal(t, "what the failed starts left", strings.Join(left, " "), "file mtu.toml taken typo.toml")
}

func TestASecondDaemonIsToldOfTheFirst(t *testing.T) {
	t.Chdir(t.TempDir())
	n := testbed.New(t, testbed.Options{})
	n.A.StartDaemon()
	second := startTraced(t, n.A, "serve")
	equal(t, "the exit status", second.Wait(), exitFailure)
	contains(t, second.Stderr(), "stop the other roced")
	equal(t, "whether it attached", strings.Contains(second.Stderr(), attachCall), false)
}

func TestTheTraceShowsAnAttach(t *testing.T) {
	t.Chdir(t.TempDir())
	for command, ready := range map[string]string{"serve": "\tready\t", "receive 192.0.2.2 --size 1 --verify --wait": "rkey", "perftest write_bw": "18515"} {
		p := startTraced(t, testbed.New(t, testbed.Options{}).A, command)
		p.AwaitOutput(ready)
		p.AwaitOutput(attachCall)
	}
}

func TestSettingsAsOperatorsTypeThem(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	daemon := startConfigured(t, n.A, "metrics = \":9791\"\ncpu = \"0-1022\"\n")
	contains(t, daemon.Stderr(), "leaves out CPUs", "1022]")
	for _, address := range []string{"192.0.2.1:9791", "[2001:db8::1]:9791"} {
		_, err := scrape(n.B, address)
		must(t, err)
	}
	contains(t, daemon.reload("metrics = 'localhost:9791'"), "\treloaded")
	_, err := scrape(n.A, "127.0.0.1:9791")
	must(t, err)
	if _, err := scrape(n.B, "192.0.2.1:9791"); err == nil {
		t.Error("another host reaches metrics that are for localhost")
	}
}

func TestRepeatedCrashesDelayTheNextAttach(t *testing.T) {
	t.Chdir(t.TempDir())
	n := testbed.New(t, testbed.Options{})
	const command, record = "serve --back-off .", backoff.Record(".")
	equal(t, "the exit status", startTraced(t, n.A, command+" --interface absent").Wait(), exitFailure)
	equal(t, "the failures before any attach", record.Failures(), 0)
	for range 2 {
		daemon := n.A.StartDaemon("--back-off", ".")
		daemon.Kill()
	}

	waiting := startTraced(t, n.A, command)
	waiting.AwaitOutput(`"failed_runs": 2, "wait": "10s"`)
	waiting.Signal(syscall.SIGTERM)
	if waiting.Succeed(); strings.Contains(waiting.Stderr(), attachCall) {
		t.Error("the daemon attached without waiting")
	}
	equal(t, "the failures after a stop by hand", record.Failures(), 0)

	daemon := n.A.StartDaemon("--back-off", ".")
	daemon.Signal(syscall.SIGTERM)
	daemon.Succeed()
	equal(t, "the failures after a clean run", record.Failures(), 0)
}
