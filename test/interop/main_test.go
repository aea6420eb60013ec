//go:build interop

// Package interop tests roced against programs that this project did not write. Run it with make interop.
package interop

import (
	"testing"

	"github.com/roced/roced/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

var backends = []string{"xdp", "packet"}

// linkMTUs has the link MTU that gives each path MTU.
var linkMTUs = map[int]int{1024: 1500, 4096: 4200}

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
