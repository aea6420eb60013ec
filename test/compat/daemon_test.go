package compat_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/roced/roced/test/testbed"
)

// host runs the binary under test in a namespace, with a daemon of its own.
type host struct {
	*testbed.Host
	binary, socket string
	daemon         *testbed.Process
}

func startHost(t *testing.T, namespace *testbed.Host, flags string) *host {
	h := &host{Host: namespace, binary: roced(t), socket: filepath.Join(t.TempDir(), "s")}
	h.daemon = h.start("serve --interface " + testbed.Interface + " " + flags)
	h.daemon.AwaitOutput("\tready\t")
	return h
}

func (h *host) start(command string) *testbed.Process {
	return h.Start("env", append([]string{"ROCED_SOCKET=" + h.socket, h.binary}, h.arguments(command)...)...)
}

func (h *host) arguments(command string) []string {
	if strings.HasPrefix(command, "serve ") { // it alone does not read the variable
		command += " --socket " + h.socket
	}
	return strings.Fields(command)
}

func (h *host) run(command string) string { return h.start(command).Succeed() }

// perftest runs both ends of a test, and returns the client's output.
func perftest(server, client *host, test string) string {
	serving := server.start("perftest --json --port 18600 " + test)
	serving.AwaitListener(18600)
	output := client.run("perftest --json --port 18600 " + test + " " + server.IPv4.String())
	serving.Succeed()
	return output
}

func TestJSONFields(t *testing.T) {
	var facts []string
	// In a subtest, so that a missing field is not buried under every command's output.
	if t.Run("commands", func(t *testing.T) { facts = fieldsOfCommands(t) }) {
		hold(t, "json-fields.txt", facts)
	}
}

// fieldsOfCommands chooses its commands so that the fields which are left out when empty appear too.
func fieldsOfCommands(t *testing.T) (facts []string) {
	n := testbed.New(t, testbed.Options{})
	a, b := startHost(t, n.A, "--perftest --qp-rate 1"), startHost(t, n.B, "")
	note := func(command, output string) { facts = append(facts, jsonFields(t, command, output)...) }

	doctor := a.start("doctor --json " + testbed.Interface)
	doctor.Wait() // its verdicts depend on the machine
	note("doctor", doctor.Stdout())
	for _, test := range []string{"write_bw -n 5", "send_lat -n 50", "send_lat -D 2"} {
		note("perftest", perftest(a, b, test))
	}
	note("fault add", a.run("fault add delay --json --direction in --qp 9 --opcode 4 --psn 1 --peer 192.0.2.9 --nth 2 --count 1 --delay 1ms"))
	note("fault list", a.run("fault list --json"))
	note("fault remove", a.run("fault remove 1 --json"))

	fetch := "receive --size 4KiB --verify " + a.IPv4.String()
	b.run(fetch)
	note("status", a.run("status --json"))
	a.run("fault add drop --direction in")
	b.start(fetch)
	a.daemon.Await("a failed transfer", func() bool { return strings.Contains(a.run("status --json"), `"transfers_failed":1`) })
	note("status", a.run("status --json"))
	note("fault clear", a.run("fault clear --json"))
	return facts
}

var (
	sample = regexp.MustCompile(`(?m)^roced_\w+(\{.*\})?`)
	kind   = regexp.MustCompile(`(?m)^# TYPE (roced_\w+ \w+)`)
	// The values of these labels describe the build and the machine.
	varying = regexp.MustCompile(`\b(interface|version|backend|mode)="[^"]*"`)
)

func TestMetrics(t *testing.T) {
	a := startHost(t, testbed.New(t, testbed.Options{}).A, "--perftest")
	dial := func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = a.Do(func() error { conn, err = new(net.Dialer).DialContext(ctx, network, address); return err })
		return conn, err
	}
	client := http.Client{Timeout: testbed.Deadline, Transport: &http.Transport{DisableKeepAlives: true, DialContext: dial}}
	response, err := client.Get("http://127.0.0.1:9791/metrics")
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)

	facts := sample.FindAllString(varying.ReplaceAllString(string(body), "$1"), -1)
	for _, match := range kind.FindAllStringSubmatch(string(body), -1) {
		facts = append(facts, match[1])
	}
	hold(t, "metrics.txt", facts)
}
