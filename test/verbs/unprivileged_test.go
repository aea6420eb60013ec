//go:build interop

package verbs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

// onInterface returns a runner as Nobody, and a run that keeps its daemon for the length of the test.
func onInterface(t *testing.T, h *testbed.Host) (*testbed.Runner, *testbed.Process) {
	r := h.MemoryRunner()
	r.Flags = []string{"--interface", testbed.Interface}
	keeper := r.Start("sh", "-c", "echo ready; exec sleep 600")
	keeper.AwaitOutput("ready")
	keeper.AwaitOutput("on wire with the udp backend")
	s := statusUnder(t, r)
	if s.Backend != "udp" || s.Control.Port != 0 {
		t.Fatalf("the daemon has backend %q and control port %d", s.Backend, s.Control.Port)
	}
	rights, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID))
	must(t, err)
	contains(t, string(rights), "Uid:\t65534\t65534\t", "CapPrm:\t0000000000000000")
	return r, keeper
}

func received(t *testing.T, r *testbed.Runner, least uint64) {
	t.Helper()
	if c := statusUnder(t, r).Counters; c.RxBytes < least || c.ICRCErrors != 0 {
		t.Errorf("at least %d sound bytes must have come, and the counters are %+v", least, c)
	}
}

func TestTwoUnprivilegedHostsRunPerftestAndRping(t *testing.T) {
	n := testbed.New(t, testbed.Options{Offloads: true})
	server, _ := onInterface(t, n.A)
	client, _ := onInterface(t, n.B)
	for _, verb := range []string{"write", "read", "send", "atomic"} {
		for _, measure := range []string{"bw", "lat"} {
			play(t, "ib_"+verb+"_"+measure, withGID(server.Start, 0), withGID(client.Start, 0), n.A.IPv4.String())
		}
	}
	a := &arena{server, client, n.A.IPv4.String(), func() bool { return len(statusUnder(t, server).CM.Listeners) > 0 }}
	a.play(t, cmPair{"rping -s -V -C 20 -S 60000", "rping -c -V -v -C 20 -S 60000 -a HOST", "ping data: rdma-ping-19: ", false})
	received(t, server, 200*65536)
	received(t, client, 100*65536)
}

func TestATrialOnAnInterfaceNeedsItForItself(t *testing.T) {
	n := testbed.New(t, testbed.Options{Offloads: true})
	server, _ := onInterface(t, n.A)
	client, keeper := onInterface(t, n.B)
	client.Flags = append(client.Flags, "--fault", "drop opcode=RC_SEND_MIDDLE nth=10 count=2", "--stats")
	fails(t, client.Start("true"), 1, "your other runs have one on wire")
	keeper.Kill()
	var trial *testbed.Process
	play(t, "ibv_rc_pingpong -c", withGID(server.Start, 0), withGID(func(program string, arguments ...string) *testbed.Process {
		trial = client.Start(program, arguments...)
		return trial
	}, 0), n.A.IPv4.String())
	contains(t, trial.Stderr(), "on wire, backend udp", "hit 2 of")
}

// remoteShell returns a stand-in for ssh. Its one command runs as Nobody on a host that has a name, processes and
// shared memory of its own, as a container has.
func remoteShell(t *testing.T, h *testbed.Host, directory string) string {
	pipe, script := filepath.Join(directory, "commands"), filepath.Join(directory, "remote-shell")
	must(t, unix.Mkfifo(pipe, 0o600))
	must(t, os.Chown(pipe, testbed.Nobody, testbed.Nobody))
	must(t, os.WriteFile(script, []byte("#!/bin/sh\nshift\necho \"$*\" >"+pipe+"\n"), 0o755))
	far := exec.Command("unshare", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", `
		hostname far; mount -t tmpfs none /dev/shm
		setpriv --reuid $0 --regid $0 --clear-groups --no-new-privs --bounding-set=-all sh commands; sleep 600`, fmt.Sprint(testbed.Nobody))
	far.Dir, far.Env = directory, append(os.Environ(), "TMPDIR="+directory, "HOME="+directory)
	h.StartCommand(far)
	return script
}

func TestTwoUnprivilegedHostsRunFourMPIRanks(t *testing.T) {
	testenv.NeedTools(t, "mpicc.openmpi", "mpirun.openmpi")
	n := testbed.New(t, testbed.Options{Offloads: true})
	near, _ := onInterface(t, n.A)
	far := n.B.MemoryRunner()
	program := filepath.Join(near.Directory, "mpicheck")
	n.A.Run("mpicc.openmpi", "-O2", "-o", program, "testdata/mpicheck.c")

	job := near.Command("true")
	job.Args = slices.Concat(
		strings.Fields("mpirun.openmpi -n 4 --bind-to none --mca mpi_yield_when_idle 1 --mca oob_tcp_if_include "+testbed.Interface),
		strings.Fields("--mca pml ucx --mca osc ucx --mca btl self -x UCX_TLS=rc_verbs,ud_verbs,self"),
		[]string{"--host", fmt.Sprintf("%v:2,%v:2", n.A.IPv4, n.B.IPv4), "--mca", "plm_rsh_agent", remoteShell(t, n.B, far.Directory)},
		[]string{testbed.Roced(t), "run", "--interface", testbed.Interface, "--", program})
	job.Env = append(job.Env, "HOME="+near.Directory)
	contains(t, n.A.StartCommand(behind("env", job)).Succeed(), "two-sided passed on 4 ranks", "collectives passed on 4 ranks", "one-sided passed on 4 ranks")
	received(t, near, 4<<20)
}
