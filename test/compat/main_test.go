// Package compat_test holds roced to the interface of each release in testdata. A list there has one fact on each
// line, and the checkout must still give every one of them.
package compat_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/roced/roced/internal/testenv"
)

var record = flag.String("record", "", "record the release whose source is in this `directory`, under the directory's name")

// built is where the binary and the libraries go, laid out as in an installation.
var built string

func TestMain(m *testing.M) {
	var err error
	if built, err = os.MkdirTemp("", "roced-compat-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(built)
	m.Run()
}

func recording() bool { return *record != "" }

// source returns the tree to examine.
func source() string {
	if recording() {
		return *record
	}
	return testenv.ModuleRoot()
}

// eachRelease runs a subtest with each release's folder, or with only the one being recorded.
func eachRelease(t *testing.T, test func(t *testing.T, folder string)) {
	t.Helper()
	folders, err := filepath.Glob("testdata/releases/*")
	must(t, err)
	if recording() {
		folders = []string{filepath.Join("testdata/releases", filepath.Base(*record))}
		must(t, os.MkdirAll(folders[0], 0o755))
	}
	if len(folders) == 0 {
		t.Fatal("no release is recorded")
	}
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) { test(t, folder) })
	}
}

// hold compares facts with every release's list.
func hold(t *testing.T, list string, facts []string) {
	t.Helper()
	eachRelease(t, func(t *testing.T, folder string) { holdTo(t, filepath.Join(folder, list), facts) })
}

func holdTo(t *testing.T, path string, facts []string) {
	t.Helper()
	facts = slices.Compact(slices.Sorted(slices.Values(facts)))
	if recording() {
		must(t, os.WriteFile(path, []byte(strings.Join(facts, "\n")+"\n"), 0o644))
	}
	text, err := os.ReadFile(path)
	must(t, err)
	released := lines(string(text))
	if len(released) == 0 {
		t.Fatalf("%s is empty", path)
	}
	for _, fact := range released {
		if _, found := slices.BinarySearch(facts, fact); !found {
			t.Errorf("removed or changed: %s", fact)
		}
	}
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// run runs a program that must succeed in the source's top folder, and returns its standard output.
func run(t *testing.T, program string, arguments ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, arguments...)
	cmd.Dir, cmd.Stderr = source(), &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &stderr)
	}
	return string(output)
}

// roced returns the binary, which is built with testdata/listflags.go added.
func roced(t *testing.T) string {
	t.Helper()
	binary := filepath.Join(built, "bin", "roced")
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {"cmd/roced/listflags.go": absolute(t, "testdata/listflags.go")}})
	must(t, err)
	run(t, "go", "build", "-buildvcs=false", "-overlay", temporary(t, string(overlay)), "-o", binary, "./cmd/roced")
	return binary
}

// libraries returns the folder of the C libraries.
func libraries(t *testing.T) string {
	t.Helper()
	testenv.NeedTools(t, "make", "cc", "readelf")
	if _, err := os.Stat("/usr/include/rdma/rdma_verbs.h"); err != nil {
		testenv.Lacks(t, "librdmacm-dev")
	}
	folder := filepath.Join(built, "lib", "roced")
	run(t, "make", "-C", "libverbs", "CFLAGS=-O0", "OUT="+folder)
	return folder
}

func temporary(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func absolute(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	must(t, err)
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
