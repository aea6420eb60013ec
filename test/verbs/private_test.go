//go:build interop

package verbs

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/test/testbed"
)

// behind puts a program such as prlimit in front of a command.
func behind(prefix string, cmd *exec.Cmd) *exec.Cmd {
	words := append(strings.Fields(prefix), cmd.Args...)
	outer := exec.Command(words[0], words[1:]...)
	outer.Env, outer.Dir, outer.SysProcAttr = cmd.Env, cmd.Dir, cmd.SysProcAttr
	return outer
}

func statusUnder(t *testing.T, r *testbed.Runner) (status api.Status) {
	t.Helper()
	must(t, json.Unmarshal([]byte(r.Run(testbed.Roced(t), "status", "--json")), &status))
	return status
}

func TestASharedDaemonHasNoneOfTheFirstRunsLimits(t *testing.T) {
	for _, prefix := range []string{"prlimit --cpu=50: --fsize=9000000: taskset -c 0", "prlimit --cpu=50 --nofile=64"} {
		h := newHost(t)
		r := h.MemoryRunner()
		h.StartCommand(behind(prefix, r.Command("sh", "-c", "echo ready; exec sleep 100"))).AwaitOutput("ready")
		daemon := statusUnder(t, r).PID
		limits, err := os.ReadFile(fmt.Sprintf("/proc/%d/limits", daemon))
		must(t, err)
		contains(t, strings.Join(strings.Fields(string(limits)), " "), "cpu time unlimited", "file size unlimited")
		var ours, its unix.CPUSet
		must(t, unix.SchedGetaffinity(0, &ours))
		must(t, unix.SchedGetaffinity(daemon, &its))
		if its.Count() < ours.Count() {
			t.Errorf("behind %q the daemon has %d CPUs of %d", prefix, its.Count(), ours.Count())
		}
	}
}

func TestRunsWorkUnderOrdinaryLimits(t *testing.T) {
	for _, limit := range []string{"--nofile=64", "--fsize=500000000", "--as=2000000000"} {
		h := newHost(t)
		r := h.MemoryRunner()
		check := func() {
			t.Helper()
			contains(t, h.StartCommand(behind("prlimit "+limit, r.Command("ibv_devinfo"))).Succeed(), "PORT_ACTIVE")
		}
		check() // on a daemon that has the limit too
		r.Start("sh", "-c", "echo ready; exec sleep 100").AwaitOutput("ready")
		check()
	}
}

func TestIgnoredAndBlockedSignalsStaySo(t *testing.T) {
	h := newHost(t)
	r := h.MemoryRunner()
	show := []string{"grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"}
	for _, prefix := range []string{
		"env --default-signal",
		"env --ignore-signal=INT,HUP",
		"env --ignore-signal=QUIT,PIPE,TERM,USR1,ALRM,URG,XFSZ,TSTP,TTOU,RTMAX",
		"env --ignore-signal=PIPE --block-signal=HUP,INT,TERM,CHLD,USR2,RTMAX",
	} {
		want := h.StartCommand(behind(prefix, exec.Command(show[0], show[1:]...))).Succeed()
		for _, r.Flags = range [][]string{{"--memory"}, {"--memory", "--stats"}} {
			run := h.StartCommand(behind(prefix, r.Command(show[0], show[1:]...)))
			if run.Succeed(); run.Stdout() != want {
				t.Errorf("behind %q, with %v, the program has\n%swant\n%s", prefix, r.Flags, run.Stdout(), want)
			}
		}
	}
}

func TestAParentThatStaysOutlastsIgnoredSignals(t *testing.T) {
	h := newHost(t)
	r := h.MemoryRunner()
	r.Flags = append(r.Flags, "--stats")
	p := h.StartCommand(behind("env --ignore-signal=TERM,CHLD",
		r.Command("env", "--default-signal", "sh", "-c", "trap 'echo caught; exit 7' TERM; echo ready; while sleep 0.05; do :; done")))
	p.AwaitOutput("ready")
	p.Signal(unix.SIGTERM)
	fails(t, p, 7, "caught")
}

func TestALongTMPDIRWorks(t *testing.T) {
	r := newHost(t).MemoryRunner()
	long := filepath.Join(r.Directory, strings.Repeat("long", 50))
	must(t, os.Mkdir(long, 0o755))
	must(t, os.Chown(long, testbed.Nobody, testbed.Nobody))
	r.Env = []string{"TMPDIR=" + long}
	for _, r.Flags = range [][]string{{"--memory"}, {"--memory", "--stats"}} {
		contains(t, r.Run("sh", "-ec", "ibv_devinfo; cat /sys/class/infiniband/roced0/node_type"), "PORT_ACTIVE", "1: CA")
	}
}

func TestTheMemoryLinkIsNeverTakenSilently(t *testing.T) {
	h := newHost(t)
	r := h.MemoryRunner()
	const crash = `mkdir -p /run/roced/wire; cd /run/roced/wire
		python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("roced.sock")'; chmod 666 roced.sock`
	asked := h.StartCommand(withPrivateRun(r.Command("true"), crash))
	if asked.Succeed(); asked.Stderr() != "" {
		t.Errorf("with --memory it says: %s", asked.Stderr())
	}
	r.Flags = nil
	fails(t, h.StartCommand(withPrivateRun(r.Command("true"), crash)), 1, `"/run/roced/wire/roced.sock" has died`)
	fails(t, h.StartCommand(withPrivateRun(r.Command("true"), ":")), 0, "using the memory link")
}
