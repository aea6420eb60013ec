// Package backoff spaces out the starts of a daemon that keeps failing after it has attached to its
// interface, since each attach and detach can reset the port. systemd has growing delays only from
// version 254, and they would also hold up a start that merely waits for its interface to appear.
package backoff

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

const (
	// FirstDelay comes after the second failure in a row, and each further one doubles it.
	FirstDelay = 10 * time.Second
	// MaxDelay is the longest delay.
	MaxDelay = 5 * time.Minute
	// Steady is how long a daemon must have run for its earlier failures to be forgotten.
	Steady = 5 * time.Minute
)

// Record is a directory in which a file counts the attaches since the daemon last ran steadily or was
// stopped. The empty path records nothing.
type Record string

// file has a byte for each attach.
func (r Record) file() string { return filepath.Join(string(r), "roced.attaches") }

// Failures returns the attaches that are on record.
func (r Record) Failures() int {
	info, err := os.Stat(r.file())
	if r == "" || err != nil { // Add reports any cause but absence
		return 0
	}
	return int(info.Size())
}

// Delay returns how long to wait after so many failures in a row. A daemon comes back from a single
// crash at once.
func Delay(failures int) time.Duration {
	if failures < 2 {
		return 0
	}
	return min(FirstDelay<<min(failures-2, 16), MaxDelay) // a longer shift could overflow
}

// Add notes an attach, which counts as a failure until Clear.
func (r Record) Add() error {
	if r == "" {
		return nil
	}
	file, err := os.OpenFile(r.file(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(".")
	return errors.Join(err, file.Close())
}

// Clear forgets the failures.
func (r Record) Clear() {
	if r != "" {
		_ = os.Remove(r.file()) // if it stays, the worst is a longer wait
	}
}
