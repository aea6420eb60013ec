package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/roced/roced/internal/testenv"
)

// binaryDirectory is set by Main.
var binaryDirectory string

// Main runs a package's tests, and afterwards removes what they built.
func Main(m *testing.M) {
	var err error
	if binaryDirectory, err = os.MkdirTemp("", "roced-testbed-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binaryDirectory)
	if err = os.Chmod(binaryDirectory, 0o755); err != nil { // some tests run it as another user
		panic(err)
	}
	m.Run()
}

var buildRoced = sync.OnceValues(func() (string, error) {
	if binaryDirectory == "" {
		return "", errors.New("call testbed.Main from TestMain")
	}
	path := filepath.Join(binaryDirectory, "bin", "roced")
	build := exec.Command("go", "build", "-o", path)
	if runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64" {
		build.Args = append(build.Args, "-ldflags=-E=roced_entry") // as in the Makefile
	}
	build.Args = append(build.Args, "./cmd/roced")
	build.Dir = testenv.ModuleRoot()
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build roced: %w\n%s", err, output)
	}
	return path, nil
})

// Roced returns the path of the roced binary, which is built once for each run of the tests.
func Roced(t testing.TB) string {
	t.Helper()
	path, err := buildRoced()
	must(t, err)
	return path
}

// StartRoced starts roced in the host.
func (h *Host) StartRoced(arguments ...string) *Process {
	h.t.Helper()
	return h.Start(Roced(h.t), arguments...)
}
