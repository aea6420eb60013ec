//go:build interop

package verbs

import (
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

// The sanitizers replace malloc, and their leak check needs ptrace. So the scenarios about shared pages also run without them.
func TestSharedPages(t *testing.T) {
	h := newHost(t)
	r := h.MemoryRunner()
	program := filepath.Join(r.Directory, "scenarios")
	sources, _ := filepath.Glob(filepath.Join(testenv.ModuleRoot(), "libverbs", "test", "*.c"))
	build := exec.Command("cc", slices.Concat(sources, []string{"-D_GNU_SOURCE", "-pthread", "-libverbs", "-o", program})...)
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	names := slices.DeleteFunc(strings.Fields(r.Run(program, "list")), func(name string) bool { return !strings.HasPrefix(name, "shared_") })
	if len(names) < 10 {
		t.Fatalf("the scenarios are %v", names)
	}
	for user, id := range map[string]uint32{"root": 0, "nobody": testbed.Nobody} {
		for _, name := range append(names, "unstoppable_threads", "unstoppable_fork") {
			t.Run(user+"/"+name, func(t *testing.T) {
				r := newHost(t).MemoryRunner()
				r.User = id
				contains(t, r.Run(program, name), "passed")
			})
		}
	}
	t.Run("large", func(t *testing.T) {
		r := newHost(t).MemoryRunner()
		r.Env = append(r.Env, "REGION_MIB=256")
		contains(t, r.Run(program, "shared_large_region"), "passed")
	})
}

func TestSharedPagesAreCountedAndOutliveTheDaemon(t *testing.T) {
	h := newHost(t)
	d := h.StartDaemon()
	cmd := d.Runner().Command(scenarios(t), "shared_with_the_dead")
	input, err := cmd.StdinPipe()
	must(t, err)
	p := h.StartCommand(cmd)
	p.AwaitOutput("registered")
	if s := d.Status(); s.Unshared != 1 || s.Regions < 2 { // the rig's own region is on the stack
		t.Errorf("%d of %d regions are on the slower way", s.Unshared, s.Regions)
	}
	d.Signal(syscall.SIGKILL)
	d.Wait()
	_, _ = io.WriteString(input, "\n")
	contains(t, p.Succeed(), "passed")
}
