// Package service_test runs the roced binary, and devices on real interfaces, in network namespaces.
package service_test

import (
	"strings"
	"testing"

	"github.com/roced/roced/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

var backends = []string{"xdp", "packet"}

func eachBackend(t *testing.T, test func(t *testing.T, backend string)) {
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) { test(t, backend) })
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// startReceive runs roced receive in host B, for host A's data.
func startReceive(n *testbed.Network, arguments ...string) *testbed.Process {
	return n.B.StartRoced(append([]string{"receive", n.A.IPv4.String(), "--interface", testbed.Interface}, arguments...)...)
}
