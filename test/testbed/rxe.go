package testbed

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/roced/roced/internal/testenv"
)

// The indices of rxe0's GIDs, as perftest's -x takes them.
const (
	GIDIPv4 = 1
	GIDIPv6 = 2
)

// RxeListens begins the line that a program on rxepeer prints when it listens on a port of the connection manager.
const RxeListens = "rxe-peer: listening on CM port"

// GID returns the index of rxe0's GID in one family.
func GID(ipv6 bool) int {
	if ipv6 {
		return GIDIPv6
	}
	return GIDIPv4
}

// RxeProcess is a verbs program that has Soft-RoCE's code as its device rxe0. A host can run one at a time.
type RxeProcess struct {
	*Process
	countersFile string
}

// RxeCounters are the counters that test/rxepeer/README.md describes.
type RxeCounters struct {
	SentPackets       uint64 `json:"sent_pkts"`
	ReceivedPackets   uint64 `json:"rcvd_pkts"`
	DuplicateRequests uint64 `json:"duplicate_request"`
	OutOfSequence     uint64 `json:"out_of_seq_request"`
	ReceivedRNRNaks   uint64 `json:"rcvd_rnr_err"`
	SentRNRNaks       uint64 `json:"send_rnr_err"`
	ReceivedSeqNaks   uint64 `json:"rcvd_seq_err"`
	Retries           uint64 `json:"completer_retry_err"`
	RetriesExceeded   uint64 `json:"retry_exceeded_err"`
	ICRCErrors        uint64 `json:"icrc_errors"`
	UDPErrors         uint64 `json:"udp_errors"`
	WirePackets       uint64 `json:"wire_rcvd_pkts"`
	WireOverflows     uint64 `json:"wire_rx_overflows"`
	WireDropped       uint64 `json:"wire_tx_dropped"`
}

func rxepeerScript(name string) string {
	return filepath.Join(testenv.ModuleRoot(), "test", "rxepeer", name)
}

// buildRxe runs outside the namespaces, where apt can reach the network.
var buildRxe = sync.OnceValues(func() (directory string, err error) {
	var complaints strings.Builder
	build := exec.Command(rxepeerScript("build"))
	build.Stderr = &complaints
	output, err := build.Output()
	if err != nil {
		return "", fmt.Errorf("build rxepeer: %w\n%s", err, &complaints)
	}
	return strings.TrimSpace(string(output)), nil
})

// RxeProgram returns the path of one of rxepeer's own programs, which also run on roced.
func RxeProgram(t testing.TB, name string) string {
	t.Helper()
	directory, err := buildRxe()
	must(t, err)
	return filepath.Join(directory, "bin", name)
}

// StartRxe starts a verbs program, such as ib_write_bw, on the host's interface.
func (h *Host) StartRxe(program string, arguments ...string) *RxeProcess {
	h.t.Helper()
	return h.startRxe(rxeCommand(program, arguments...))
}

// StartRxeWithInput is StartRxe with a standard input.
func (h *Host) StartRxeWithInput(input io.Reader, program string, arguments ...string) *RxeProcess {
	h.t.Helper()
	cmd := rxeCommand(program, arguments...)
	cmd.Stdin = input
	return h.startRxe(cmd)
}

func rxeCommand(program string, arguments ...string) *exec.Cmd {
	return exec.Command(rxepeerScript("run"), append([]string{Interface, program}, arguments...)...)
}

func (h *Host) startRxe(cmd *exec.Cmd) *RxeProcess {
	h.t.Helper()
	_, err := buildRxe()
	must(h.t, err)
	file := filepath.Join(h.t.TempDir(), "counters.json")
	cmd.Env = append(os.Environ(), "RXE_PEER_STATS="+file)
	return &RxeProcess{Process: h.StartCommand(cmd), countersFile: file}
}

// Counters waits for the program to exit, which is when it writes them. A killed program writes none.
func (p *RxeProcess) Counters() (counters RxeCounters) {
	t := p.host.t
	t.Helper()
	p.Wait()
	data, err := os.ReadFile(p.countersFile)
	must(t, err)
	must(t, json.Unmarshal(data, &counters))
	return counters
}
