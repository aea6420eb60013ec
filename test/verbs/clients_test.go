//go:build interop

package verbs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/test/testbed"
)

// held counts what a daemon holds for its clients.
func held(t *testing.T, d *testbed.Daemon) string {
	t.Helper()
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", d.PID()))
	must(t, err)
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.PID()))
	must(t, err)
	s := d.Status()
	return fmt.Sprint(len(s.QPs), " queue pairs, ", s.Regions, " regions, ", strings.Count(string(maps), "memfd:"), " mappings, ", len(descriptors), " descriptors")
}

// stop returns once every thread of the process has stopped.
func stop(p *testbed.Process) {
	p.Signal(syscall.SIGSTOP)
	p.Await("its threads to stop", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.PID()))
		return !slices.ContainsFunc(threads, func(path string) bool {
			stat, _ := os.ReadFile(path)
			return !strings.Contains(string(stat), ") T ")
		})
	})
}

// stream starts a transfer that lasts until one of its ends is stopped.
func stream(t *testing.T, d *testbed.Daemon) (server, client *testbed.Process) {
	t.Helper()
	r, flags := d.Runner(), []string{"-F", "-p", "18000", "-s", "4096", "-n", "100000000", "--noPeak"}
	server = r.Start("ib_write_bw", flags...)
	server.AwaitListener(18000)
	client = r.Start("ib_write_bw", append(flags, "localhost")...)
	client.Await("traffic", func() bool { return d.Status().Counters.RxPackets > 1000 })
	return server, client
}

func TestAKilledClientFreesEverythingAndFailsItsPeer(t *testing.T) {
	d := newHost(t).StartDaemon()
	before := held(t, d)
	server, client := stream(t, d)
	if during := held(t, d); during == before {
		t.Fatalf("the clients hold nothing: %s", during)
	}
	server.Kill()
	// Retries are exceeded, or a WRITE meets the server's memory gone before its socket is.
	if fails(t, client, 1, "Failed status 1"); !regexp.MustCompile(`Failed status 1[12]:`).MatchString(client.Output()) {
		t.Errorf("the client reports:\n%s", client.Output())
	}
	d.Await("to hold only "+before, func() bool { return held(t, d) == before })
}

func TestAStoppedClientStallsNobody(t *testing.T) {
	d := newHost(t).StartDaemon()
	server, client := stream(t, d)
	stop(server)
	placed := d.Status().Counters.RxWriteRequests
	client.Await("WRITEs into the stopped program", func() bool { return d.Status().Counters.RxWriteRequests > placed+1000 })
	stop(client)
	start := withGID(d.Runner().Start, 0)
	play(t, "ibv_rc_pingpong -c -e", start, start, "localhost")
}

func TestAKilledDaemonIsFatalToItsClients(t *testing.T) {
	d := newHost(t).StartDaemon()
	_, spinning := stream(t, d)
	waiting := d.Runner().Start(scenarios(t), "outliving")
	waiting.AwaitOutput("connected")
	d.Kill()
	contains(t, waiting.Succeed(), "passed")
	if spinning.Wait() == 0 {
		t.Error("ib_write_bw succeeded")
	}
}

func TestAnotherUsersDaemonGetsNoMemory(t *testing.T) {
	h := newHost(t)
	theirs := h.MemoryRunner()
	theirs.Start("sh", "-c", "echo ready; exec sleep 100").AwaitOutput("ready")
	sockets, _ := filepath.Glob(theirs.Directory + "/*/net-*/socket")
	ours := h.MemoryRunner()
	ours.User = 0

	// The library checks by itself, whatever roced run has seen.
	fails(t, ours.Start("env", "ROCED_SOCKET="+sockets[0], scenarios(t), "any_memory"), 1, "could read and write all of this program's memory")
	ours.Flags = []string{"--socket", sockets[0]}
	fails(t, ours.Start("true"), 1, "set ROCED_TRUST_UID=65534")
	ours.Env = []string{"ROCED_TRUST_UID=65534"}
	contains(t, ours.Run(scenarios(t), "any_memory"), "passed")
}

func TestOnlyPrivilegedUsersSeeOrTouchOthersTraffic(t *testing.T) {
	d := newHost(t).StartDaemon()
	must(t, os.Chmod(filepath.Dir(d.Socket), 0o755))
	must(t, os.Chown(d.Socket, 0, testbed.Nobody))
	d.Runner().Start(scenarios(t), "outliving").AwaitOutput("connected")
	contains(t, d.Command("status", "--json"), `"qpn"`)

	member, roced := d.Runner(), testbed.Roced(t)
	member.User = testbed.Nobody
	if status := member.Run(roced, "status", "--json"); strings.Contains(status, `"qpn"`) || !strings.Contains(status, "counters") {
		t.Errorf("a member of the group sees %s", status)
	}
	fails(t, member.Start(roced, "fault", "add", "drop", "--direction", "in"), 1, "may not")
	fails(t, member.Start(roced, "capture", "-w", "packets"), 1, "may not")
	contains(t, member.Run(scenarios(t), "any_memory"), "passed")
}
