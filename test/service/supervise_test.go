package service_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/test/testbed"
)

// configured is a daemon with a configuration file.
type configured struct {
	*testbed.Daemon
	t    *testing.T
	file string
}

func startConfigured(t *testing.T, h *testbed.Host, text string, flags ...string) configured {
	file := filepath.Join(t.TempDir(), "wire.toml")
	must(t, os.WriteFile(file, []byte(text), 0o600))
	return configured{h.StartDaemon(append(flags, "--config", file)...), t, file}
}

// reload returns what the daemon logs about a new file.
func (c configured) reload(text string) (logged string) {
	c.t.Helper()
	before := len(c.Stderr())
	must(c.t, os.WriteFile(c.file, []byte(text), 0o600))
	c.Signal(syscall.SIGHUP)
	c.Await("the reload", func() bool {
		logged = c.Stderr()[before:]
		return strings.Contains(logged, "\treloaded") || strings.Contains(logged, "reload failed")
	})
	return logged
}

func (c configured) ports() string {
	status := c.Status()
	return fmt.Sprint(status.Control.Port, status.Perftest.Port)
}

func TestAReloadChangesAllOrNothingAndSparesATransfer(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	daemon := startConfigured(t, n.A, "backend = 'xdp'\nqp-rate = 0.1\nperftest-port = 1\n", "--perftest-port", "18000")
	receive := startReceive(n, "--verify", "--size", "24MiB")
	daemon.Await("the transfer", func() bool { return daemon.Status().Counters.RxPackets > 0 })

	const good = "backend = 'packet'\nqp-rate = 0.1\ncontrol-port = 17000\nperftest = true\nmetrics = '127.0.0.1:9000'\n"
	contains(t, daemon.reload(good), `only with a restart	{"keys": ["backend"]}`, `["metrics", "control-port", "perftest"]`)
	equal(t, "the ports", daemon.ports(), "17000 18000")
	equal(t, "the backend", daemon.Status().Backend, "xdp")

	var squatter net.Listener
	must(t, n.A.Do(func() (err error) { squatter, err = net.Listen("tcp", "127.0.0.1:9001"); return err }))
	defer squatter.Close()
	for text, want := range map[string]string{
		"control-port = 0\nperftst = false\n":            `line 2: there is no key \"perftst\": did you mean \"perftest\"?`,
		"control-port = 0\n\nmax-message = 0\n":          "line 3: --max-message is 0",
		"control-port = 0\nmetrics = '127.0.0.1:9001'\n": "line 2: serve metrics",
	} {
		contains(t, daemon.reload(text), "the old settings stay", want)
		equal(t, "the ports", daemon.ports(), "17000 18000")
		_, err := scrape(n.A, "127.0.0.1:9000")
		must(t, err)
	}
	contains(t, receive.Succeed(), "every byte matches")
	equal(t, "the outcome", daemon.AwaitTransfer(1).Outcome, connmgr.Complete)

	daemon.reload("allow = '203.0.113.0/24'\nmetrics = 'off'\n")
	equal(t, "the ports", daemon.ports(), "17185 0")
	n.B.SendControl(n.A.IPv4, start(1))
	daemon.Await("a refusal", func() bool { return daemon.Status().Control.Refused[policy.SenderNotAllowed] == 1 })
	if _, err := scrape(n.A, "127.0.0.1:9000"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a scrape with metrics off gives %v", err)
	}
}

func TestTheDaemonExitsWhenItsInterfaceIsRemoved(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{})
	daemon := n.A.StartDaemon()
	ip(n.A, "link delete IF")
	equal(t, "the exit status", daemon.Wait(), 1)
	contains(t, daemon.Stderr(), "wire was removed")
}

// TestTheUnitsUserMovesDataAndKeepsSystemdInformed stands in for systemd with setpriv and a socket.
func TestTheUnitsUserMovesDataAndKeepsSystemdInformed(t *testing.T) {
	n, roced := testbed.New(t, testbed.Options{Queues: 4}), testbed.Roced(t)
	directory, err := os.MkdirTemp("", "roced-") //nolint:usetesting // another user must reach it
	must(t, err)
	defer os.RemoveAll(directory)
	manager, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(directory, "notify")})
	must(t, err)
	defer manager.Close()
	must(t, errors.Join(os.Chmod(directory, 0o777), os.Chmod(manager.LocalAddr().String(), 0o666)))
	await := func(state string) {
		t.Helper()
		must(t, manager.SetReadDeadline(time.Now().Add(testbed.Deadline)))
		for message := make([]byte, 256); ; {
			size, err := manager.Read(message)
			must(t, err)
			if got := string(message[:size]); strings.HasPrefix(got, state) {
				return
			} else if got != "WATCHDOG=1" {
				t.Fatalf("the daemon says %q before %q", got, state)
			}
		}
	}

	const capabilities = "-all,+net_raw,+net_admin,+bpf,+ipc_lock"
	socket := filepath.Join(directory, "s")
	command := exec.Command("prlimit", "--memlock=65536", "setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups", "--no-new-privs",
		"--pdeathsig", "KILL", "--bounding-set", capabilities, "--inh-caps", capabilities, "--ambient-caps", capabilities,
		roced, "serve", "--interface", testbed.Interface, "--socket", socket, "--backend", "xdp")
	command.Env = append(os.Environ(), "NOTIFY_SOCKET="+manager.LocalAddr().String(), "WATCHDOG_USEC=400000")
	daemon := &testbed.Daemon{Process: n.A.StartCommand(command), Socket: socket}
	await("READY=1")
	equal(t, "the backend", daemon.Status().Backend+" "+daemon.Status().Mode, "xdp copy")
	contains(t, startReceive(n, "--verify", "--size", "16MiB").Succeed(), "every byte matches")
	await("WATCHDOG=1")
	await("WATCHDOG=1")
	daemon.Signal(syscall.SIGHUP)
	await("RELOADING=1\nMONOTONIC_USEC=")
	await("READY=1")
	daemon.Signal(syscall.SIGTERM)
	await("STOPPING=1")
	daemon.Succeed()
}
