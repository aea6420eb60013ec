package main

import (
	"os"
	"testing"
)

func TestHeadersAreCurrent(t *testing.T) {
	t.Chdir("..")
	for path, want := range headers() {
		if have, err := os.ReadFile(path); err != nil || string(have) != want {
			t.Errorf("%s is out of date (%v): run go generate ./internal/ipc/protocol", path, err)
		}
	}
}
