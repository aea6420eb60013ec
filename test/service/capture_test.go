package service_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

func startCapture(t *testing.T, h *testbed.Host, daemon *testbed.Daemon, arguments ...string) *testbed.Process {
	t.Helper()
	p := h.StartRoced(append([]string{"capture", "--socket", daemon.Socket}, arguments...)...)
	p.AwaitOutput("capturing on")
	return p
}

// captureTotals reads the last word of roced capture.
func captureTotals(t *testing.T, p *testbed.Process) (written, lost uint64) {
	t.Helper()
	match := regexp.MustCompile(`(\d+) frames captured, (\d+) lost`).FindStringSubmatch(p.Stderr())
	if match == nil {
		t.Fatalf("no totals in %q", p.Stderr())
	}
	written, _ = strconv.ParseUint(match[1], 10, 64)
	lost, _ = strconv.ParseUint(match[2], 10, 64)
	return written, lost
}

// wiresharkView counts a file's frames by interface, and by what Wireshark finds wrong with their IP header.
func wiresharkView(t *testing.T, h *testbed.Host, file string) map[string]uint64 {
	t.Helper()
	counts := map[string]uint64{}
	for line := range strings.Lines(h.Run("tshark", "-n", "-r", file, "-o", "ip.check_checksum:TRUE", "-T", "fields", "-E", "separator=|",
		"-e", "frame.interface_name", "-e", "ip.checksum.status", "-e", "infiniband.bth.psn")) {
		fields := strings.Split(strings.TrimSpace(line), "|")
		if counts[fields[0]]++; fields[1] == "0" || fields[2] == "" {
			t.Fatalf("Wireshark reads a frame as %q", line)
		}
	}
	return counts
}

type captureSummary struct {
	Packets    uint64
	BadICRC    uint64 `json:"bad_icrc"`
	Violations []struct{ Rule, Text string }
	Flows      []struct {
		Src                 string
		Gaps, Retransmitted uint64
		NAKs                map[string]uint64
	}
}

func summarize(t *testing.T, h *testbed.Host, file string) (s captureSummary) {
	t.Helper()
	must(t, json.Unmarshal([]byte(h.Run(testbed.Roced(t), "decode", "--summary", "--json", file)), &s))
	return s
}

func TestACaptureHoldsEveryPacketWithItsVerdict(t *testing.T) {
	testenv.NeedTools(t, "tshark")
	for name, c := range map[string]struct {
		flags string
		ipv6  bool
	}{"xdp": {"--backend xdp", false}, "trains": {"--backend packet --offload on", false}, "IPv6 trains": {"--backend packet --offload on", true}} {
		t.Run(name, func(t *testing.T) {
			n, flags := testbed.New(t, testbed.Options{Offloads: name != "xdp"}), strings.Fields(c.flags+" --recovery go-back-n")
			target, file := n.A.StartDaemon(append(flags, "--perftest")...), filepath.Join(t.TempDir(), "c.pcapng")
			must(t, os.WriteFile(file, make([]byte, 8<<20), 0o644))
			capture := startCapture(t, n.A, target, "-w", file)
			target.Command("fault", "add", "drop", "--direction", "in", "--nth", "70")
			target.Command("fault", "add", "corrupt", "--direction", "in", "--nth", "3")
			for _, test := range []string{"write_bw", "read_bw"} {
				n.B.StartRoced(append([]string{"perftest", test, n.A.IP(c.ipv6).String(), "-n", "10", "--interface", testbed.Interface}, flags...)...).Succeed()
				target.Command("fault", "clear")
			}
			capture.Signal(syscall.SIGINT)
			capture.Succeed()

			counters, seen := target.Status().Counters, wiresharkView(t, n.A, file)
			equal(t, "whether trains came and went", counters.RxTrains > 0 && counters.TxTrains > 0, name != "xdp")
			equal(t, "the frames out", seen["wire out"], counters.TxPackets)
			equal(t, "the bad ICRCs", fmt.Sprint(seen["wire in dropped: icrc_errors"], counters.ICRCErrors), "1 1")
			equal(t, "the rule's drops", seen["wire in dropped: fault_rule"], 1)
			equal(t, "the frames past a gap", seen["wire in dropped: out_of_sequence"], counters.OutOfSequence)
			equal(t, "the frames kept", counters.KeptPackets, 0)
			equal(t, "the frames taken", seen["wire in"], 640+10)
			written, lost := captureTotals(t, capture)
			equal(t, "the totals", fmt.Sprint(written, lost), fmt.Sprint(counters.RxPackets+counters.TxPackets+1, 0))

			s := summarize(t, n.A, file)
			equal(t, "the packets, and those with a bad ICRC", fmt.Sprint(s.Packets, s.BadICRC), fmt.Sprint(written, 1))
			equal(t, "retransmissions and NAKs", s.Flows[0].Retransmitted > 0 && s.Flows[1].NAKs["sequence_error"] > 0, true)
			info, err := os.Stat(file)
			must(t, err)
			equal(t, "the mode", info.Mode(), 0o600)
		})
	}
}

func TestAPacketForAnUnknownQPShowsInTheCapture(t *testing.T) {
	testenv.NeedTools(t, "tshark")
	n, file := testbed.New(t, testbed.Options{}), filepath.Join(t.TempDir(), "c.pcapng")
	daemon := n.A.StartDaemon()
	capture := startCapture(t, n.A, daemon, "-w", file, "-c", "1", "-s", "70")
	second := n.A.StartRoced("capture", "--socket", daemon.Socket, "-w", file)
	equal(t, "a second capture's exit status", second.Wait(), 1)
	contains(t, second.Stderr(), "another capture")
	n.B.StartDaemon()
	n.A.SendControl(n.B.IPv4, start(100))
	capture.Succeed()
	equal(t, "the frames", fmt.Sprint(wiresharkView(t, n.A, file)), "map[wire in dropped: unknown_qp:1]")
	equal(t, "the lengths", n.A.Run("tshark", "-r", file, "-T", "fields", "-e", "frame.cap_len", "-e", "frame.len"), "70\t174\n")
	counters := daemon.Status().Counters
	equal(t, "the counters", counters.UnknownQP > 0 && counters.ICRCErrors == 0, true)
}

func TestAStalledReaderLosesCountedFramesAndNoTraffic(t *testing.T) {
	n := testbed.New(t, testbed.Options{MTU: 4200})
	daemon := n.A.StartDaemon()
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	command := exec.Command(testbed.Roced(t), "capture", "--socket", daemon.Socket, "-w", "-")
	command.Stdout = writer
	capture := n.A.StartCommand(command)
	writer.Close()
	capture.AwaitOutput("capturing on")

	contains(t, startReceive(n, "--verify", "--size", "64MiB").Succeed(), "every byte matches")
	daemon.AwaitTransfer(1)
	capture.Signal(syscall.SIGINT)
	saved, err := io.ReadAll(reader)
	must(t, err)
	capture.Succeed()
	file := filepath.Join(t.TempDir(), "c.pcapng")
	must(t, os.WriteFile(file, saved, 0o600))
	written, lost := captureTotals(t, capture)
	daemon.AwaitOutput("capture ended")
	status := daemon.Status()
	equal(t, "some frames being lost", lost > 0, true)
	equal(t, "the frames written and lost", written+lost, status.Counters.RxPackets+status.Counters.TxPackets)
	equal(t, "the daemon's count", status.CaptureFramesLost, lost)
	s := summarize(t, n.A, file)
	equal(t, "the file's packets, and those with a bad ICRC", fmt.Sprint(s.Packets, s.BadICRC), fmt.Sprint(written, 0))
}

func TestAFullDiskEndsTheCaptureWithAWholeFile(t *testing.T) {
	n, disk := testbed.New(t, testbed.Options{}), t.TempDir()
	must(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	daemon, file := n.A.StartDaemon(), filepath.Join(disk, "c.pcapng")
	capture := startCapture(t, n.A, daemon, "-w", file)
	contains(t, startReceive(n, "--verify", "--size", "8MiB").Succeed(), "every byte matches")
	equal(t, "the exit status", capture.Wait(), 1)
	contains(t, capture.Stderr(), "no space left")
	written, lost := captureTotals(t, capture)
	equal(t, "frames being both written and lost", written > 500 && lost > 0, true)
	equal(t, "the file's packets", summarize(t, n.A, file).Packets, written)

	// A killed client frees the daemon for the next too.
	startCapture(t, n.A, daemon, "-w", os.DevNull).Kill()
	daemon.Await("the end of both", func() bool { return strings.Count(daemon.Stderr(), "capture ended") == 2 })
}
