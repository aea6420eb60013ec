//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roced/roced/test/testbed"
)

// conformCommand has flags that are separated by spaces.
func conformCommand(t *testing.T, n *testbed.Network, flags string) *exec.Cmd {
	arguments := []string{"conform", n.A.IPv4.String(), "--interface", testbed.Interface, "--captures", t.TempDir()}
	return exec.Command(testbed.Roced(t), append(arguments, strings.Fields(flags)...)...)
}

func startConform(n *testbed.Network, command *exec.Cmd) *testbed.Process {
	p := n.B.StartCommand(command)
	p.Deadline = 10 * testbed.Deadline // its own limits end it
	return p
}

// someCases are for the variants of a sender that has been through them all.
const someCases = "length-padded,lost-middle,rnr-wait"

func TestServeConforms(t *testing.T) {
	t.Parallel()
	// Like its FPGA, the 64-byte format sends only whole words.
	const unpadded = "length-short,length-*mtu*,psn-wrap,lost-*,ack-*,rnr-*,retry-limit,fatal-nak"
	for _, row := range []struct{ format, cases, flags string }{
		{"44", "*", "--backend packet --r-key 0x1234 --any-length"},
		{"64", unpadded, "--backend packet --r-key 0x1234"},
		{"44", someCases, "--backend udp --format 44 --any-length"},
		{"64", "lost-middle,rnr-wait", "--backend xdp --opcode send --mtu 1024"},
	} {
		t.Run(row.format+" "+row.flags, func(t *testing.T) {
			t.Parallel()
			scale := time.Duration(1)
			if row.format == "64" {
				scale = 100 // so that no stall is taken for the silence of the 44-byte format
			}
			expectPasses(t, row.cases, func(wait patience, cases string) []string {
				n := testbed.New(t, testbed.Options{Lossless: true})
				daemon := n.A.StartDaemon("--control-format", row.format)
				p := startConform(n, conformCommand(t, n, fmt.Sprint(row.flags, " --verify --case ", cases, " ", wait.limits(scale))))
				disturb(t, p, daemon.PID())
				passed := passedCases(t, p)
				if len(passed) > 0 {
					p.AwaitOutput("takes the " + row.format + "-byte datagram; path MTU 1024")
				}
				return passed
			})
		})
	}
}

// conformSoftRoCE carries out each order of roced conform --wait on a new queue pair, and says which of them succeeded.
func conformSoftRoCE(t *testing.T, settings, flags string) (p *testbed.Process, succeeded map[string]bool) {
	n := testbed.New(t, testbed.Options{Lossless: true})
	region := testbed.EndpointOptions{Size: 1 << 16}
	rxe := n.A.StartEndpoint(region)
	command := conformCommand(t, n, flags+" --wait --read-qpn")
	qpns, err := command.StdinPipe()
	must(t, err)
	p, succeeded = startConform(n, command), map[string]bool{}
	disturb(t, p, rxe.PID())
	for order := awaitOrder(p, 0); order != nil; order = awaitOrder(p, len(succeeded)) {
		number := func(name string) uint64 {
			value, err := strconv.ParseUint(order[name], 10, 64)
			must(t, err)
			return value
		}
		rxe.Open(region)
		rxe.Connect(testbed.Peer{IP: n.B.IPv4, QPN: uint32(number("qpn")), SendPSN: uint32(number("psn")), MTU: int(number("mtu")), Settings: []string{settings}})
		_, err := fmt.Fprintln(qpns, rxe.QPN)
		must(t, err)
		rxe.Post(testbed.Request{Operation: testbed.Operation(order["opcode"]), Length: int(number("len")), Address: number("addr"), RKey: uint32(number("rkey"))})
		completion, came := rxe.Poll(testbed.Deadline)
		if !came {
			t.Fatalf("%s ends in no completion", order["case"])
		}
		succeeded[order["case"]] = completion.Status == 0
	}
	return p, succeeded
}

// awaitOrder returns the fields of the order with an index, or nil if the process ends first.
func awaitOrder(p *testbed.Process, index int) (order map[string]string) {
	p.Await("an order", func() bool {
		exited := p.Exited()
		lines := orderLine.FindAllStringSubmatch(p.Stdout(), -1)
		if len(lines) <= index {
			return exited
		}
		order = map[string]string{}
		for field := range strings.FieldsSeq(lines[index][1]) {
			name, value, _ := strings.Cut(field, "=")
			order[name] = value
		}
		return true
	})
	return order
}

var orderLine = regexp.MustCompile(`(?m)^order (.*)\n`)

func TestSoftRoCEConforms(t *testing.T) {
	t.Parallel()
	for opcode, cases := range map[string]string{"write": "*", "send": someCases} {
		t.Run(opcode, func(t *testing.T) {
			t.Parallel()
			expectPasses(t, cases, func(wait patience, cases string) []string {
				settings := fmt.Sprint("retry=6 timeout=", 14+wait)
				p, succeeded := conformSoftRoCE(t, settings, fmt.Sprint("--opcode ", opcode, " --case ", cases, " ", wait.limits(1)))
				// The sender's own view must agree with the verdict. It may have given up while roced conform stalled.
				return slices.DeleteFunc(passedCases(t, p), func(name string) bool {
					refused := name == "retry-limit" || name == "fatal-nak"
					if succeeded[name] == refused {
						t.Logf("%s passed, and the sender's success is %v", name, succeeded[name])
					}
					return succeeded[name] == refused
				})
			})
		})
	}
}

func TestConformCatchesSoftRoCERetryingForever(t *testing.T) {
	t.Parallel()
	junit := filepath.Join(t.TempDir(), "junit.xml")
	// Soft-RoCE takes a count of 7 for no limit. The failure ends the case, so the waits cost nothing.
	p, _ := conformSoftRoCE(t, "retry=7", "--case retry-limit --timeout 1m --quiet 1m --junit "+junit)
	equal(t, "the exit status", p.Wait(), 1)
	report, err := os.ReadFile(junit)
	must(t, err)
	if want := `<failure type="retries-end" message="retries-end: frame 9:`; !strings.Contains(string(report), want) {
		t.Errorf("the report lacks %s:\n%s", want, report)
	}
}

func TestConformGivesNoVerdictWithoutASender(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{})
	junit := filepath.Join(t.TempDir(), "junit.xml")
	for flags, want := range map[string]string{
		"--case lost":                            `no case matches "lost"`,
		"--mtu 4096":                             "path MTU 4096 needs a link MTU of 4192",
		"--case length-padded --mtu 1024":        "every case was skipped",
		"--wait --read-qpn":                      "the standard input has no QPN for length-short",
		"--format 64":                            "no reply to the 64-byte open",
		"--wait --timeout 10ms --junit " + junit: "no packet came from " + n.A.IPv4.String(),
	} {
		p := startConform(n, conformCommand(t, n, flags))
		if status := p.Wait(); status != 2 || !strings.Contains(p.Stderr(), want) {
			t.Errorf("%s: the status is %d, and the error %q lacks %q", flags, status, p.Stderr(), want)
		}
	}
	report, err := os.ReadFile(junit)
	must(t, err)
	if !strings.Contains(string(report), `<error message="no packet came`) {
		t.Errorf("the report has no error:\n%s", report)
	}
}
