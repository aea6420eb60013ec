//go:build interop

package verbs

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/roced/roced/test/testbed"
)

// compile builds a source in testdata into a directory.
func compile(t *testing.T, compiler, directory, name, source string, flags ...string) string {
	t.Helper()
	path := filepath.Join(directory, name)
	arguments := append([]string{"-O2", "-Wall", "-Werror", "-o", path, filepath.Join("testdata", source)}, flags...)
	if output, err := exec.Command(compiler, arguments...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return path
}

func stockLibrary(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.Command("cc", "-print-file-name="+name).Output()
	must(t, err)
	return filepath.Clean(strings.TrimSpace(string(path)))
}

// exports returns a library's symbols as name@version. The hidden ones are those that no new program links to.
func exports(t *testing.T, path string, hiddenToo bool) (names []string) {
	t.Helper()
	library, err := elf.Open(path)
	must(t, err)
	defer library.Close()
	symbols, err := library.DynamicSymbols()
	must(t, err)
	for _, s := range symbols {
		if s.Section != elf.SHN_UNDEF && s.Section != elf.SHN_ABS && s.Version != "" && (hiddenToo || !s.VersionIndex.IsHidden()) {
			names = append(names, s.Name+"@"+s.Version)
		}
	}
	if len(names) < 60 {
		t.Fatalf("%s exports only %v", path, names)
	}
	return names
}

func coverExports(t *testing.T, directory string) {
	t.Helper()
	for _, name := range []string{"libibverbs.so.1", "librdmacm.so.1"} {
		ours := exports(t, filepath.Join(testbed.Libraries(t), name), true)
		for _, symbol := range exports(t, filepath.Join(directory, name), false) {
			if !slices.Contains(ours, symbol) {
				t.Errorf("%s in %s exports %s: add it to exports.map or providers.c", name, directory, symbol)
			}
		}
	}
}

func TestEveryStockSymbolIsExported(t *testing.T) {
	coverExports(t, filepath.Dir(stockLibrary(t, "libibverbs.so")))
}

func TestEveryWayOfLoadingFindsTheDevice(t *testing.T) {
	r, stock := newHost(t).MemoryRunner(), stockLibrary(t, "libibverbs.so.1")
	rpath := "-Wl,--disable-new-dtags,-rpath," + filepath.Dir(stock)
	linked := compile(t, "cc", r.Directory, "linked", "loading.c", rpath, "-Wl,--no-as-needed", "-libverbs")
	loading := compile(t, "cc", r.Directory, "loading", "loading.c", rpath)
	for _, line := range [][]string{{linked}, {loading, "libibverbs.so"}, {loading, "libibverbs.so.1"}} {
		p := r.Start(line[0], line[1:]...)
		if contains(t, p.Succeed(), "found roced0"); strings.Contains(p.Stderr(), "cannot see") {
			t.Errorf("%v: %s", p, p.Stderr())
		}
	}
	p := r.Start(loading, stock)
	if p.Succeed(); strings.Count(p.Stderr(), "loaded "+stock+", which cannot see roced0") != 1 {
		t.Errorf("%v: %s", p, p.Output())
	}
}

func TestNewerCallsAndRefusals(t *testing.T) {
	r := newHost(t).MemoryRunner()
	p := r.Start(compile(t, "cc", r.Directory, "newer", "newer.c", "-L"+testbed.Libraries(t), "-l:libibverbs.so.1", "-l:librdmacm.so.1"))
	contains(t, p.Succeed(), "passed")
	for _, notice := range []string{"roced: XRC is not supported", "roced: rsockets are not supported"} {
		if strings.Count(p.Stderr(), notice) != 1 {
			t.Errorf("%q is not said once in:\n%s", notice, p.Stderr())
		}
	}
}

func TestAProviderFromTheFutureIsNamed(t *testing.T) {
	r := newHost(t).MemoryRunner()
	versions := filepath.Join(t.TempDir(), "versions")
	must(t, os.WriteFile(versions, []byte("IBVERBS_PRIVATE_99 { future_call; };"), 0o644))
	future := compile(t, "cc", t.TempDir(), "libibverbs.so.1", "future.c", "-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1,--version-script="+versions)
	compile(t, "cc", r.Directory, "libmlx5.so.1", "future.c", "-shared", "-fPIC", "-DPROVIDER", future)
	p := r.Start(compile(t, "cc", r.Directory, "loading", "loading.c", "-Wl,-rpath,$ORIGIN"), "libibverbs.so.1")
	p.Succeed()
	contains(t, p.Stderr(), `libmlx5.so.1" needs "future_call@IBVERBS_PRIVATE_99"`, "upgrade roced")
}
