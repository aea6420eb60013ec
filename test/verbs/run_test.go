//go:build interop

package verbs

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

// withPrivateRun gives a command a /run of its own, so that no daemon of this machine shows there, and runs
// a script as root first.
func withPrivateRun(cmd *exec.Cmd, script string) *exec.Cmd {
	user := cmd.SysProcAttr.Credential.Uid
	script = fmt.Sprintf(`mount -t tmpfs -o mode=755 none /run; %s; exec setpriv --reuid %d --regid %d --clear-groups "$@"`, script, user, user)
	outer := exec.Command("unshare", append([]string{"--mount", "sh", "-ec", script, "sh"}, cmd.Args...)...)
	outer.Env, outer.Dir = cmd.Env, cmd.Dir
	return outer
}

func TestNoSetUpIsNeeded(t *testing.T) {
	h := newHost(t)
	r := h.MemoryRunner()
	r.Flags = nil
	script := `ib_write_bw -F & until ss -ltn | grep -q 18515; do sleep 0.05; done; ib_write_bw -F localhost; wait $!`
	contains(t, h.StartCommand(withPrivateRun(r.Command("sh", "-ec", script), ":")).Succeed(), " 65536 ", " 5000 ")
}

func TestOurPerftestMeetsDebiansOnLocalhost(t *testing.T) {
	r := newHost(t).MemoryRunner()
	ours := func(_ string, arguments ...string) *testbed.Process {
		return r.Start(testbed.Roced(t), append([]string{"perftest", "write_bw", "-n", "100"}, arguments...)...)
	}
	play(t, "ib_write_bw", ours, withGID(r.Start, 0), "127.0.0.1")
	play(t, "ib_write_bw", withGID(r.Start, 0), ours, "127.0.0.1")
}

func TestTheMemoryDaemonIsSharedUntilTheLastRunEnds(t *testing.T) {
	r := newHost(t).MemoryRunner()
	var runs [4]*testbed.Process
	for i := range runs { // which start together
		runs[i] = r.Start("sh", "-c", testbed.Roced(t)+` status --json; echo "$ROCED_SOCKET ready" >&2; exec sleep 100`)
	}
	var first, status api.Status
	for i, run := range runs {
		run.AwaitOutput(" ready")
		run.Await("the status", func() bool { return json.Unmarshal([]byte(run.Stdout()), &status) == nil })
		if i == 0 {
			first = status
		}
		if status.PID != first.PID || status.Backend != "memory" {
			t.Fatalf("run %d has daemon %d on %q, and the first has %d", i, status.PID, status.Backend, first.PID)
		}
	}
	for _, run := range runs[:3] {
		run.Kill()
	}
	must(t, json.Unmarshal([]byte(r.Run(testbed.Roced(t), "status", "--json")), &status))
	if status.PID != first.PID {
		t.Fatal("the daemon ended before its last run")
	}
	runs[3].Kill()
	testenv.Eventually(t, "the daemon to end", func() bool {
		_, err := os.Stat(fmt.Sprintf("/proc/%d/fd/0", first.PID))
		return err != nil
	})
	if _, err := os.Stat(strings.Fields(runs[0].Stderr())[0]); err == nil {
		t.Error("the socket outlives the daemon")
	}
	r.Run("ibv_devinfo")
}

func TestSignalsAndTheExitStatusPassThrough(t *testing.T) {
	r := newHost(t).MemoryRunner()
	fails(t, r.Start("sh", "-c", "echo $0 $1; exit 42", "--help", "--socket"), 42, "--help --socket")
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1} {
		p := r.Start("sh", "-c", fmt.Sprintf("trap 'echo caught; exit 7' %d; echo ready; while sleep 0.05; do :; done", signal))
		p.AwaitOutput("ready")
		p.Signal(signal)
		fails(t, p, 7, "caught")
	}
	fails(t, r.Start("sh", "-c", "echo dying; kill -TERM $$"), -1, "dying")
	fails(t, r.Start("no-such-program"), 127, "not found")
	fails(t, r.Start("/etc/passwd"), 126, "permission denied")
}

// The testbed asks for that signal, as supervisors do.
func TestTheParentDeathSignalPassesThrough(t *testing.T) {
	r := newHost(t).MemoryRunner()
	for range 5 { // which thread starts the program is chance
		contains(t, r.Run("setpriv", "--dump"), "Parent death signal: KILL")
	}
}

func TestAnUnusableDaemonIsNeverReplaced(t *testing.T) {
	h := newHost(t)
	d := h.StartDaemon()
	r := d.Runner()
	r.Flags[1] += "x"
	fails(t, r.Start("true"), 1, "no daemon listens")
	r.Flags, r.Env = nil, []string{"ROCED_SOCKET=" + d.Socket + "x"}
	fails(t, r.Start("true"), 1, "no daemon listens")

	r.User, r.Env = testbed.Nobody, nil
	fails(t, h.StartCommand(withPrivateRun(r.Command("true"), "mkdir -p /run/roced/wire; chmod 700 /run/roced/wire")), 1, "no permission")
	r.Flags = []string{"--socket", d.Socket}
	must(t, os.Chmod(filepath.Dir(d.Socket), 0o755))
	fails(t, r.Start("true"), 1, "join the socket's group")
	if started, _ := filepath.Glob(r.Directory + "/*/net-*"); started != nil {
		t.Errorf("a daemon was started in %v", started)
	}

	must(t, os.Chown(d.Socket, 0, testbed.Nobody))
	contains(t, r.Run("ibv_devinfo"), "PORT_ACTIVE")
}

func TestMissingLibrariesAreExplained(t *testing.T) {
	alone := filepath.Join(t.TempDir(), "roced")
	h := newHost(t)
	h.Run("cp", testbed.Roced(t), alone)
	fails(t, h.Start(alone, "run", "--memory", "true"), 1, "run make build")
}

func TestAnotherUsersDirectoryIsRefused(t *testing.T) {
	r := newHost(t).MemoryRunner()
	must(t, os.Mkdir(filepath.Join(r.Directory, fmt.Sprint("roced-", testbed.Nobody)), 0o755))
	fails(t, r.Start("true"), 1, "only you may write")
}

func TestTheDeviceShowsInSysAndDevWithNoMount(t *testing.T) {
	r := newHost(t).StartDaemon().Runner()
	got := r.Run("sh", "-ec", `
		ls /sys/class/infiniband /sys/class/infiniband/roced0/device/net/
		test -c /dev/infiniband/uverbs0 -a -w /dev/infiniband/rdma_cm
		cat /sys/class/infiniband/*/ports/1/gids/0 /sys/class/infiniband_verbs/uverbs0/ibdev
		cd /sys/class/infiniband/roced0/ports/1; cat gid_attrs/types/0
		/usr/bin/python3 -c 'import os; print(os.listdir("/sys/class/infiniband"), open("/sys/class/infiniband/roced0/node_type").read())'
		readlink /proc/self/ns/mnt /proc/self/ns/user`)
	mounts, err := os.Readlink("/proc/self/ns/mnt")
	must(t, err)
	users, err := os.Readlink("/proc/self/ns/user")
	must(t, err)
	contains(t, got, "\nwire\n", "0000:0000:0000:0000:0000:ffff:c000:0201\nroced0\nRoCE v2\n", "['roced0'] 1: CA", mounts, users)
}
