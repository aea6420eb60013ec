package compat_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/test/testbed"
)

func TestAReleasesCaptureDecodesTheSame(t *testing.T) {
	t.Setenv("TZ", "UTC")
	eachRelease(t, func(t *testing.T, folder string) {
		capture := absolute(t, filepath.Join(folder, "capture.pcapng"))
		if recording() {
			recordCapture(t, capture)
		}
		holdOutput(t, filepath.Join(folder, "capture.json"), "decode", "--json", capture)
		holdOutput(t, filepath.Join(folder, "capture-summary.json"), "decode", "--json", "--summary", capture)
	})
}

// holdOutput compares a command's JSON with a file, value by value.
func holdOutput(t *testing.T, path string, arguments ...string) {
	output := run(t, roced(t), arguments...)
	if recording() {
		must(t, os.WriteFile(path, []byte(output), 0o644))
	}
	released, err := os.ReadFile(path)
	must(t, err)
	sameJSON(t, filepath.Base(path), jsonValues(t, output), jsonValues(t, string(released)))
}

// recordCapture captures a transfer under faults, each kind of operation, and the connection manager.
func recordCapture(t *testing.T, path string) {
	libraries(t)
	n := testbed.New(t, testbed.Options{})
	a, b := startHost(t, n.A, "--perftest --mtu 256"), startHost(t, n.B, "--mtu 256")
	capture := a.start("capture --write " + path)
	capture.AwaitOutput("capturing on")

	b.run("fault add drop --direction out --nth 2")
	b.run("fault add corrupt --direction out --nth 5")
	b.run("fault add ecn --direction out --nth 1")
	a.run("receive --size 2KiB --verify " + b.IPv4.String())
	b.run("fault clear")
	for _, test := range []string{"read_bw -s 600 -n 5", "atomic_bw -n 5", "send_bw -c UD -s 8 -n 5"} {
		perftest(a, b, test)
	}
	b.run("run -- ib_write_bw -R -s 8 -n 5 " + a.IPv4.String())
	b.start("run -- rping -c -C 1 -a " + a.IPv4.String()).Wait() // nobody listens: a REJ
	datagrams := a.start("run -- udaddy -C 1")
	datagrams.Await("a listener", func() bool { return strings.Contains(a.run("status --json"), ":7174") })
	b.run("run -- udaddy -C 1 -s " + a.IPv4.String())
	datagrams.Succeed()

	capture.Signal(syscall.SIGINT)
	capture.Succeed()
}
