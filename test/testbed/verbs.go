package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/testenv"
)

// Sanitizers are the compiler's flags for SanitizedLibraries and for programs that load them.
const Sanitizers = "-fsanitize=address,undefined -fno-sanitize-recover=all"

// Nobody is the user and group of programs that must need no rights.
const Nobody = 65534

func libraryBuilder(name, sanitize string) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		out := filepath.Join(binaryDirectory, "lib", name)
		build := exec.Command("make", "-j2", "-C", filepath.Join(testenv.ModuleRoot(), "libverbs"),
			"OUT="+out, "SANITIZE="+sanitize)
		if output, err := build.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build the libraries: %w\n%s", err, output)
		}
		return out, nil
	})
}

var (
	buildLibraries          = libraryBuilder("roced", "")
	buildSanitizedLibraries = libraryBuilder("sanitized", Sanitizers)
)

// Libraries builds the drop-in libraries where Roced's binary looks for them, and returns their directory.
func Libraries(t testing.TB) string { return built(t, buildLibraries) }

// SanitizedLibraries is Libraries with Sanitizers, in a directory of their own.
func SanitizedLibraries(t testing.TB) string { return built(t, buildSanitizedLibraries) }

func built(t testing.TB, build func() (string, error)) string {
	t.Helper()
	Roced(t)
	testenv.NeedTools(t, "cc", "make")
	path, err := build()
	must(t, err)
	return path
}

// Runner runs verbs programs in a host under roced run.
type Runner struct {
	// Flags are roced run's.
	Flags []string
	// Env is added to the environment.
	Env []string
	// User is the programs' user and group.
	User uint32
	// Directory is their TMPDIR and working directory, which anyone may write.
	Directory string

	host *Host
}

// Runner returns a runner on the daemon, as root.
func (d *Daemon) Runner() *Runner { return d.host.runner(0, "--socket", d.Socket) }

// MemoryRunner returns a runner with a daemon of its own on the memory link, as Nobody.
func (h *Host) MemoryRunner() *Runner { return h.runner(Nobody, "--memory") }

func (h *Host) runner(user uint32, flags ...string) *Runner {
	h.t.Helper()
	Libraries(h.t)
	directory, err := os.MkdirTemp("", "roced-") // a test's own has too long a name for a socket
	must(h.t, err)
	h.t.Cleanup(func() { os.RemoveAll(directory) })
	must(h.t, os.Chmod(directory, 0o777))
	return &Runner{Flags: flags, User: user, Directory: directory, host: h}
}

// Command returns the command that Start would start.
func (r *Runner) Command(program string, arguments ...string) *exec.Cmd {
	cmd := exec.Command(Roced(r.host.t), "run")
	cmd.Args = append(append(append(cmd.Args, r.Flags...), "--", program), arguments...)
	cmd.Dir, cmd.Env = r.Directory, append(append(os.Environ(), "TMPDIR="+r.Directory, "ROCED_DEBUG=1"), r.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: r.User, Gid: r.User}}
	return cmd
}

// Start starts a program, which has the device roced0.
func (r *Runner) Start(program string, arguments ...string) *Process {
	r.host.t.Helper()
	return r.host.StartCommand(r.Command(program, arguments...))
}

// Run runs a program that must succeed, and returns its standard output.
func (r *Runner) Run(program string, arguments ...string) string {
	r.host.t.Helper()
	return r.Start(program, arguments...).Succeed()
}

// PerftestFigure matches a figure in perftest's report. On a busy machine perftest fails to time the CPU's
// clock: with -F it then prints inf, and without it gives up.
const PerftestFigure = `(?:[0-9.]+|inf) `
