//go:build interop

package verbs

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roced/roced/internal/testenv"
)

// memoryAccesses returns how often the daemon read or wrote the memory of a scenario by a system call.
func memoryAccesses(t *testing.T, scenario string) int {
	t.Helper()
	testenv.NeedTools(t, "strace")
	h := newHost(t)
	r := h.MemoryRunner()
	r.Env = []string{"ASAN_OPTIONS=detect_leaks=0"} // the leak check cannot run under strace
	trace := filepath.Join(r.Directory, "trace")
	run := r.Command(scenarios(t), scenario)
	cmd := exec.Command("strace", append([]string{"-f", "-y", "--seccomp-bpf", "-e", "trace=pread64,pwrite64", "-o", trace}, run.Args...)...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = run.Dir, run.Env, run.SysProcAttr
	contains(t, h.StartCommand(cmd).Succeed(), "passed")
	text, err := os.ReadFile(trace)
	must(t, err)
	return strings.Count(string(text), "/mem>")
}

func TestSmallSendsTakeNoSystemCallForTheirData(t *testing.T) {
	if small, larger := memoryAccesses(t, "small_sends"), memoryAccesses(t, "larger_sends"); small != 0 || larger < 800 {
		t.Errorf("small SENDs take %d accesses, and larger ones %d", small, larger)
	}
}
