//go:build interop

// Package verbs tests the drop-in libibverbs and roced run, with Debian's unmodified programs and with a
// sanitized program of its own. Run it with make interop.
package verbs

import (
	"strings"
	"testing"

	"github.com/roced/roced/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

const tcpPort = 18515

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Fatalf("%q is missing from:\n%s", want, text)
		}
	}
}

// fails waits for an exit status and a message.
func fails(t testing.TB, p *testbed.Process, status int, message string) {
	t.Helper()
	if got := p.Wait(); got != status {
		t.Fatalf("%v: exit status %d, want %d", p, got, status)
	}
	contains(t, p.Output(), message)
}

func newHost(t testing.TB) *testbed.Host { return testbed.New(t, testbed.Options{}).A }
