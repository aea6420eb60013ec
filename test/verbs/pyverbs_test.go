//go:build interop

package verbs

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

var update = flag.Bool("update", false, "write the Python suite's outcomes to testdata/pyverbs.txt")

// unpack takes the tests from their package, since slim images leave out /usr/share/doc.
const unpack = `
	cd "$1"
	if [ -e /usr/share/doc/rdma-core/tests/run_tests.py ]; then
		cp -r /usr/share/doc/rdma-core/tests .
	else
		apt-get download -qq "python3-pyverbs=$(dpkg-query -W -f '${Version}' python3-pyverbs)"
		dpkg-deb -x python3-pyverbs*.deb package
		mv package/usr/share/doc/rdma-core/tests .
	fi
	find tests -name '*.gz' -exec gunzip {} +
	cp "$2" .`

// hostHasHugePages reports whether the two tests that need some will run. The pool is the whole host's, so it is left as it is.
func hostHasHugePages() bool {
	text, _ := os.ReadFile("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages") // a kernel without the file has none
	pages, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pages >= 4
}

// TestPythonSuite holds each of rdma-core's vendor-neutral tests to its line in testdata/pyverbs.txt, since a
// skip looks like success. It runs them on the sanitized libraries.
func TestPythonSuite(t *testing.T) {
	t.Parallel()
	if exec.Command("/usr/bin/python3", "-c", "import pyverbs").Run() != nil {
		testenv.Lacks(t, "python3-pyverbs")
	}
	r := newHost(t).MemoryRunner()
	script, err := filepath.Abs("testdata/outcomes.py")
	must(t, err)
	if output, err := exec.Command("sh", "-ec", unpack, "sh", r.Directory, script).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	runtime, err := exec.Command("cc", "-print-file-name=libasan.so").Output()
	must(t, err)
	r.Env = []string{"PYTHONPATH=tests", "ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1"}
	hasHugePages := hostHasHugePages()
	suite := r.Start("sh", "-c", `LD_LIBRARY_PATH=$1 LD_PRELOAD=$2:${LD_PRELOAD%:*/libibverbs.so.1*}:$1/libibverbs.so.1 exec /usr/bin/python3 outcomes.py --dev roced0`,
		"sh", testbed.SanitizedLibraries(t), strings.TrimSpace(string(runtime)))
	suite.Deadline = 5 * time.Minute
	suite.Succeed()

	got := outcomes(t, filepath.Join(r.Directory, "outcomes.txt"))
	if *update {
		must(t, os.WriteFile("testdata/pyverbs.txt", []byte(strings.Join(got, "\n")+"\n"), 0o644))
	}
	want := outcomes(t, "testdata/pyverbs.txt")
	for _, line := range got {
		if !hasHugePages && strings.HasPrefix(line, "skip ") && strings.Contains(line, "_huge_") {
			t.Log(line)
			continue
		}
		if !slices.Contains(want, line) || strings.HasPrefix(line, "FAIL") {
			t.Errorf("unexpected: %s", line)
		}
	}
	if len(got) != len(want) {
		t.Errorf("%d tests ran, and %d are listed", len(got), len(want))
	}
}

func outcomes(t *testing.T, path string) []string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}
