//go:build interop

// Package interop tests roced against programs that this project did not write. Run it with make interop.
package interop

import (
	"testing"

	"github.com/roced/roced/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
