package testenv

import (
	"math/rand/v2"
	"testing"
	"time"
)

// Deadline is the longest that a test waits for anything.
const Deadline = 40 * time.Second

// Check panics on an error. It is for set-up that has no test at hand, such as a simulation's.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Must is Check for a call that returns a value too.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Eventually waits up to Deadline for a condition.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	Within(t, Deadline, what, condition)
}

// Within is Eventually with another limit.
func Within(t testing.TB, limit time.Duration, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > limit {
			t.Fatalf("waited %v for %s", limit, what)
		}
	}
}

// Noise returns the same random bytes for the same seed.
func Noise(seed, length int) []byte {
	b := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(b)
	return b
}

// SameBytes ends the test at the first difference.
func SameBytes(t testing.TB, what string, got, want []byte) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: %d bytes, want %d", what, len(got), len(want))
	}
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("%s: byte %d of %d is %#02x, want %#02x", what, i, len(got), got[i], want[i])
		}
	}
}
