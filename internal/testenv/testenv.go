// Package testenv tells tests what the machine offers: root, tools and the reference data.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// ModuleRoot returns the top of the checkout.
func ModuleRoot() string { return moduleRoot }

// moduleRoot is found before any test changes its directory. File names do not tell under -trimpath.
var moduleRoot = func() string {
	directory, _ := os.Getwd()
	for ; directory != filepath.Dir(directory); directory = filepath.Dir(directory) {
		if _, err := os.Stat(filepath.Join(directory, "go.mod")); err == nil {
			break
		}
	}
	return directory
}()

// Shared returns the path of reference data kept beside the checkout. The data may not be
// redistributed, so its absence skips the test, in CI too.
func Shared(t testing.TB, path string) string {
	t.Helper()
	full := filepath.Join(ModuleRoot(), "..", "shared", path)
	if _, err := os.Stat(full); err != nil {
		t.Skipf("reference data is absent: %v", err)
	}
	return full
}

// NeedRoot ends the test unless it runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lacks(t, "root")
	}
}

// NeedTools ends the test unless every program is on the PATH.
func NeedTools(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Lacks(t, program)
		}
	}
}

// Lacks skips the test. In CI, where a skip would pass for success, it fails the test.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("this test needs %s", what)
	}
	t.Skipf("this test needs %s", what)
}
