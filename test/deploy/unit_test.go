// Package deploy_test checks what is in deploy/: the unit, the example configuration and the packages.
package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, program string, arguments ...string) string {
	t.Helper()
	output, err := exec.Command(program, arguments...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, arguments, err, output)
	}
	return string(output)
}

func deployed(name string) string { return filepath.Join(testenv.ModuleRoot(), "deploy", name) }

func TestSystemdAcceptsTheUnitAndRatesItSafe(t *testing.T) {
	testenv.NeedTools(t, "systemd-analyze")
	text, err := os.ReadFile(deployed("roced@.service"))
	must(t, err)
	unit := filepath.Join(t.TempDir(), "roced@.service")
	must(t, os.WriteFile(unit, []byte(strings.ReplaceAll(string(text), "/usr/bin/roced", testbed.Roced(t))), 0o644))
	// An unknown key only earns a warning, so any word of the unit fails the test.
	if output := run(t, "systemd-analyze", "verify", "--man=no", unit); strings.Contains(output, "roced") {
		t.Error(output)
	}
	run(t, "systemd-analyze", "security", "--offline=true", "--threshold=25", unit)
}
