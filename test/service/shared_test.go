package service_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

func TestPerftestUsesARunningDaemon(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	a, b := n.A.StartDaemon(), n.B.StartDaemon()
	start := func(flags string) (server, client *testbed.Process) {
		server = n.A.StartRoced(strings.Fields("perftest " + flags + " --socket " + a.Socket)...)
		server.AwaitListener(perftest.DefaultPort)
		return server, n.B.StartRoced(strings.Fields("perftest " + flags + " --socket " + b.Socket + " " + n.A.IPv4.String())...)
	}
	for _, flags := range []string{"write_bw -q 2 -n 50", "read_bw -n 50", "send_bw -c UD -s 1K -n 50", "write_lat -n 50", "atomic_lat -n 50"} {
		server, client := start(flags)
		contains(t, client.Succeed(), "#bytes")
		server.Succeed()
	}
	status := a.Status()
	equal(t, "the daemon's WRITEs", status.Counters.RxWriteRequests, 150)
	equal(t, "whether it served each READ, whole or in pieces", status.Counters.RxReadRequests >= 50, true)
	equal(t, "the QPs left", len(status.QPs), 0)

	_, client := start("write_bw -D 100")
	client.AwaitOutput("#bytes")
	b.Signal(syscall.SIGKILL)
	equal(t, "the exit status without a daemon", client.Wait(), 1)
	contains(t, client.Stderr(), "the session with the daemon has ended")
}

func TestReceiveUsesARunningDaemon(t *testing.T) {
	n, directory, content := testbed.New(t, testbed.Options{}), t.TempDir(), testenv.Noise(1, 48<<20)
	source, out := filepath.Join(directory, "source"), filepath.Join(directory, "out")
	must(t, os.WriteFile(source, content, 0o600))
	n.A.StartDaemon("--source", source, "--allow", n.B.IPv4.String())
	daemon := n.B.StartDaemon()
	daemon.Command("receive", n.A.IPv4.String(), "--size", "48MiB", "--buffer", "1MiB", "--out", out)
	got, err := os.ReadFile(out)
	must(t, err)
	testenv.SameBytes(t, "the file", got, content)
}
