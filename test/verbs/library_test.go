//go:build interop

package verbs

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

var buildScenarios sync.Mutex

// scenarios returns the program in libverbs/test, which loads the sanitized library.
func scenarios(t *testing.T) string { return sanitizedProgram(t, "scenarios", "test", "-libverbs") }

// sanitizedProgram builds the sources in a directory of libverbs, once.
func sanitizedProgram(t *testing.T, name, directory string, linked ...string) string {
	t.Helper()
	libraries := testbed.SanitizedLibraries(t)
	program := filepath.Join(libraries, name)
	buildScenarios.Lock()
	defer buildScenarios.Unlock()
	if _, err := os.Stat(program); err != nil {
		sources, _ := filepath.Glob(filepath.Join(testenv.ModuleRoot(), "libverbs", directory, "*.c"))
		flags := strings.Fields("-std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -g -pthread -Wl,--disable-new-dtags " + testbed.Sanitizers)
		build := exec.Command("cc", slices.Concat(flags, sources, linked, []string{"-Wl,-rpath," + libraries, "-o", program + ".elf"})...)
		if output, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		// roced run's preloaded libraries would take the place of the sanitized ones.
		const script = "#!/bin/sh\nLD_PRELOAD=${LD_PRELOAD%:*/libibverbs.so.1*} exec \"$0.elf\" \"$@\"\n"
		syscall.ForkLock.RLock() // a child forked meanwhile would keep the script open for writing
		defer syscall.ForkLock.RUnlock()
		must(t, os.WriteFile(program, []byte(script), 0o755))
	}
	return program
}

func TestScenariosUnderSanitizers(t *testing.T) {
	h, program := newHost(t), scenarios(t)
	r := h.MemoryRunner()
	names := strings.Fields(r.Run(program, "list"))
	if len(names) < 10 {
		t.Fatalf("the scenarios are %v", names)
	}
	for _, name := range names {
		contains(t, r.Run(program, name), "passed")
	}
}

// systemCalls returns how often the program made each system call while it posted 1,000 requests and
// polled in vain, and then took their completions. The daemon is stopped meanwhile, so it dozes once at most.
func systemCalls(t *testing.T, environment ...string) map[string]int {
	t.Helper()
	testenv.NeedTools(t, "strace")
	h := newHost(t)
	d := h.StartDaemon()
	r := d.Runner()
	r.Env = append(environment, "ASAN_OPTIONS=detect_leaks=0") //nolint:gocritic // the leak check cannot run under strace
	trace := filepath.Join(r.Directory, "trace")
	cmd := r.Command("strace", "-o", trace, scenarios(t), "traced")
	input, err := cmd.StdinPipe()
	must(t, err)
	p := h.StartCommand(cmd)
	p.AwaitOutput("connected")
	stop(d.Process)
	_, _ = io.WriteString(input, "\n")
	p.AwaitOutput("posted")
	d.Signal(syscall.SIGCONT)
	p.Await("the requests", func() bool { s := d.Status(); return s.Counters.RxWriteRequests == 1000 && s.QPs[0].InFlight == 0 })
	_, _ = io.WriteString(input, "\n")
	contains(t, p.Succeed(), "passed")

	text, err := os.ReadFile(trace)
	must(t, err)
	counts, counting := map[string]int{}, false
	for line := range strings.Lines(string(text[bytes.LastIndex(text, []byte("execve(")):])) { // after the script
		if name, _, _ := strings.Cut(line, "("); name == "getppid" { // the program's mark
			counting = !counting
			counts["marks"]++
		} else if counting {
			counts[name]++
		}
	}
	return counts
}

func TestPostingAndPollingMakeNoSystemCall(t *testing.T) {
	counts := systemCalls(t, "ROCED_POLL_YIELD=0")
	wakeUps, checksOnTheDaemon := counts["sendto"], counts["poll"]
	delete(counts, "sendto")
	delete(counts, "poll")
	delete(counts, "mmap") // the sanitizer's
	if fmt.Sprint(counts) != "map[marks:4]" || wakeUps > 1 || checksOnTheDaemon > 10 {
		t.Errorf("%d wake-ups, %d checks on the daemon, and %v", wakeUps, checksOnTheDaemon, counts)
	}
}

func TestEmptyPollsYield(t *testing.T) {
	if counts := systemCalls(t); counts["sched_yield"]+counts["futex"]+counts["clock_nanosleep"] < 100 {
		t.Errorf("the calls are %v", counts)
	}
}
