package top

import (
	"strings"
	"testing"
	"time"

	"github.com/roced/roced/internal/rdma"
)

func TestRatesOrderAndLimit(t *testing.T) {
	before := rdma.Status{QPs: []rdma.QPStatus{
		{QPN: 2, Stats: rdma.Stats{SentBytes: 1e9, RetransmittedPackets: 10}}, {QPN: 3, Stats: rdma.Stats{ReceivedBytes: 9e9}},
	}}
	after := rdma.Status{Interface: "eth1", Up: true, Backend: "xdp", Mode: "copy", MTU: 1024, QPs: []rdma.QPStatus{
		{QPN: 2, PID: 71, Command: "a\tb\n\x1b[2J", Stats: rdma.Stats{SentBytes: 1.5e9, RetransmittedPackets: 30, Timeouts: 1}},
		{QPN: 3, Stats: rdma.Stats{ReceivedBytes: 1e9}}, // a new one with the old number
		{QPN: 4}, {QPN: 5}, {QPN: 6, Error: "broken"},
	}}
	after.Counters.TxBytes, after.Counters.TxPackets, after.Counters.ICRCErrors, after.Counters.RxWriteRequests = 1e9, 8, 3, 1
	var screen strings.Builder
	if err := Render(&screen, &before, &after, 2*time.Second, 9); err != nil {
		t.Fatal(err)
	}
	want := `eth1 up, xdp (copy mode), path MTU 1024, 5 queue pairs
		in 0.00 bit/s, 0 packets/s; out 4.00 Gbit/s, 4 packets/s
		rising: icrc_errors +3

		QPN TYPE STATE PEER IN OUT RETRANS/S RETRANS TIMEOUTS PROCESS ERROR
		6 - 0.00 bit/s 0.00 bit/s 0 0 0 - broken
		3 - 4.00 Gbit/s 0.00 bit/s 0 0 0 -
		2 - 0.00 bit/s 2.00 Gbit/s 10 30 1 71 a\tb\n\x1b[2J
		and 2 more`
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	if squeeze(screen.String()) != squeeze(want) || strings.Count(screen.String(), "\n") != 9 {
		t.Error(screen.String())
	}
}
