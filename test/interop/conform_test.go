//go:build interop

package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/roced/roced/internal/tool/conform"
	"github.com/roced/roced/test/testbed"
)

// conformArguments leave a busy machine room: a packet may take long to come, or to stop coming.
func conformArguments(t *testing.T, n *testbed.Network, more ...string) []string {
	return append([]string{
		"conform", n.A.IPv4.String(), "--interface", testbed.Interface, "--captures", t.TempDir(),
		"--timeout", "20s", "--settle", "300ms", "--quiet", "100ms",
	}, more...)
}

func expectAllPass(t *testing.T, p *testbed.Process, cases int) {
	t.Helper()
	expectPasses(t, p, cases, 0)
}

func expectPasses(t *testing.T, p *testbed.Process, cases, skipped int) {
	t.Helper()
	if out, want := p.Succeed(), fmt.Sprintf("\n%d passed, 0 failed, %d skipped\n", cases-skipped, skipped); !strings.HasSuffix(out, want) {
		t.Errorf("the output does not end in %q:\n%s", want, out)
	}
}

// someCases are for the variants of a sender that has been through them all.
const someCases = "length-padded,lost-middle,rnr-wait"

func selectCases(t *testing.T, patterns string) []conform.Case {
	cases, err := conform.Select(strings.Split(patterns, ","))
	must(t, err)
	return cases
}

func TestServeConforms(t *testing.T) {
	t.Parallel()
	for _, row := range []struct{ format, cases, flags string }{
		{"44", "*", "--backend packet --r-key 0x1234"},
		{"64", "*", "--backend packet --r-key 0x1234"},
		{"44", someCases, "--backend udp --format 44"},
		{"64", someCases, "--backend xdp --opcode send --mtu 1024"},
	} {
		t.Run(row.format+" "+row.flags, func(t *testing.T) {
			t.Parallel()
			n := testbed.New(t, testbed.Options{Lossless: true})
			n.A.StartDaemon("--control-format", row.format)
			flags, skipped := row.flags+" --any-length", 0
			if row.format == "64" { // like its FPGA, it sends only whole words
				flags, skipped = row.flags, 1
			}
			p := n.B.StartRoced(conformArguments(t, n, append(strings.Fields(flags), "--case", row.cases, "--verify")...)...)
			expectPasses(t, p, len(selectCases(t, row.cases)), skipped)
			p.AwaitOutput("takes the " + row.format + "-byte datagram; path MTU 1024")
		})
	}
}

// conformSoftRoCE carries out each order of roced conform --wait on a new queue pair.
func conformSoftRoCE(t *testing.T, retry, cases string, flags ...string) *testbed.Process {
	n := testbed.New(t, testbed.Options{Lossless: true})
	region := testbed.EndpointOptions{Size: 1 << 16}
	rxe := n.A.StartEndpoint(region)
	command := exec.Command(testbed.Roced(t), conformArguments(t, n, append(flags, "--case", cases, "--wait", "--read-qpn")...)...)
	qpns, err := command.StdinPipe()
	must(t, err)
	p := n.B.StartCommand(command)
	for _, c := range selectCases(t, cases) {
		var line string
		p.Await("the order for "+c.Name, func() bool {
			_, rest, _ := strings.Cut(p.Stdout(), "order case="+c.Name+" ")
			var whole bool
			line, _, whole = strings.Cut(rest, "\n")
			return whole
		})
		order := map[string]string{}
		for field := range strings.FieldsSeq(line) {
			name, value, _ := strings.Cut(field, "=")
			order[name] = value
		}
		number := func(name string) uint64 {
			value, err := strconv.ParseUint(order[name], 10, 64)
			must(t, err)
			return value
		}
		rxe.Open(region)
		rxe.Connect(testbed.Peer{IP: n.B.IPv4, QPN: uint32(number("qpn")), SendPSN: uint32(number("psn")), MTU: int(number("mtu")), Settings: []string{retry}})
		_, err := fmt.Fprintln(qpns, rxe.QPN)
		must(t, err)
		rxe.Post(testbed.Request{Operation: testbed.Operation(order["opcode"]), Length: int(number("len")), Address: number("addr"), RKey: uint32(number("rkey"))})
		// The sender's own view must agree with the verdict.
		completion, came := rxe.Poll(testbed.Deadline)
		if refused := c.Name == "retry-limit" || c.Name == "fatal-nak"; retry != retryForever && (!came || refused != (completion.Status != 0)) {
			t.Errorf("%s ends in the completion %+v", c.Name, completion)
		}
	}
	return p
}

const retryForever = "retry=7" // as Soft-RoCE reads it

func TestSoftRoCEConforms(t *testing.T) {
	t.Parallel()
	for opcode, cases := range map[string]string{"write": "*", "send": someCases} {
		t.Run(opcode, func(t *testing.T) {
			t.Parallel()
			expectAllPass(t, conformSoftRoCE(t, "retry=6", cases, "--opcode", opcode), len(selectCases(t, cases)))
		})
	}
}

func TestConformCatchesSoftRoCERetryingForever(t *testing.T) {
	t.Parallel()
	junit := filepath.Join(t.TempDir(), "junit.xml")
	p := conformSoftRoCE(t, retryForever, "retry-limit", "--junit", junit, "--time-scale", "10")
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
		p := n.B.StartRoced(conformArguments(t, n, strings.Fields(flags)...)...)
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
