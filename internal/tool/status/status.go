// Package status prints a daemon's status.
package status

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/daemon/metrics"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/tool/rate"
)

// Print asks the daemon, and prints its answer.
func Print(ctx context.Context, socket api.Socket, asJSON bool) error {
	var raw json.RawMessage
	if err := socket.Call(ctx, api.StatusCall, nil, &raw); err != nil {
		return err
	}
	if asJSON {
		_, err := fmt.Printf("%s\n", raw)
		return err
	}
	var s api.Status
	// Counters are read by name, so that those of a newer daemon show too.
	var named struct {
		Counters map[string]uint64
		Control  struct{ Counters, Refused map[string]uint64 }
		CM       struct{ Counters map[string]uint64 }
	}
	for _, into := range []any{&s, &named} {
		if err := json.Unmarshal(raw, into); err != nil {
			return fmt.Errorf("read the daemon's status: %w", err)
		}
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	printSummary(w, &s)
	if len(s.QPs) > 0 {
		fmt.Fprintln(w, "\nQPN\tTYPE\tSTATE\tPEER\tREMOTE QPN\tMTU\tSENT\tRECEIVED\tRETRANSMITTED\tPROCESS\tERROR")
	}
	for _, q := range s.QPs {
		peer := "-"
		if q.Peer.IsValid() {
			peer = q.Peer.String()
		}
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%d\t%d\t%v\t%v\t%d\t%s\t%s\n", q.QPN, q.Transport, q.State, peer, q.RemoteQPN, q.MTU,
			config.ByteSize(q.SentBytes), config.ByteSize(q.ReceivedBytes), q.RetransmittedPackets, Process(&q), q.Error)
	}
	if len(s.Control.Transfers) > 0 {
		fmt.Fprintln(w, "\nTRANSFER\tDESTINATION\tQPN\tLENGTH\tACKNOWLEDGED\tRATE\tOUTCOME\tERROR")
	}
	for _, t := range s.Control.Transfers {
		fmt.Fprintf(w, "%d\t%v\t%d\t%d\t%d\t%v\t%s\t%s\n", t.ID, t.Destination, t.LocalQPN, t.Total(), t.Bytes, rate.Gbps(t.Rate), t.Outcome, t.Error)
	}
	if len(s.CM.Listeners) > 0 {
		fmt.Fprintln(w, "\nLISTENER\tPORT SPACE\tWAITING\tBACKLOG")
	}
	for _, l := range s.CM.Listeners {
		fmt.Fprintf(w, "%v\t%s\t%d\t%d\n", l.Address, l.Space, l.Waiting, l.Backlog)
	}
	printCounters(w, "CM MESSAGES", named.CM.Counters)
	printCounters(w, "CONTROL DATAGRAMS", named.Control.Counters)
	printCounters(w, "REFUSED DATAGRAMS", named.Control.Refused)
	if s.Perftest.Port != 0 {
		printCounters(w, "PERFTEST CLIENTS", metrics.ByName(s.Perftest.Counters))
	}
	printCounters(w, "PACKETS", named.Counters)
	return w.Flush()
}

// Process names a queue pair's process. A program chooses its own name, so what a terminal would obey is escaped.
func Process(q *rdma.QPStatus) string {
	if q.PID == 0 {
		return "-"
	}
	quoted := strconv.Quote(q.Command)
	return strings.TrimSpace(fmt.Sprint(q.PID, " ", quoted[1:len(quoted)-1]))
}

func printSummary(w io.Writer, s *api.Status) {
	state, control := "down", "off"
	if s.Up {
		state = "up"
	}
	if s.Control.Port != 0 {
		control = fmt.Sprintf("UDP port %d; senders: %d; queued starts: %d", s.Control.Port, s.Control.Senders, s.Control.Queued)
		if s.Control.Format == connmgr.Format64 || s.Control.Format == connmgr.FormatBoth {
			control += fmt.Sprintf("; format: %s; open QPs: %d", s.Control.Format, s.Control.OpenQPs)
		}
	}
	fmt.Fprintf(w, "daemon\troced %s, PID %d\n", s.Version, s.PID)
	fmt.Fprintf(w, "interface\t%s, %s, %v\n", s.Interface, state, s.Addresses)
	fmt.Fprintf(w, "backend\t%s, %s mode: %s\n", s.Backend, s.Mode, s.Reason)
	fmt.Fprintf(w, "receive queues\t%d\noffload\t%s\npath MTU\t%d\nICRC\t%s\n", s.Queues, s.Offload, s.MTU, s.ICRCKernel)
	if s.TimeScale > 1 {
		fmt.Fprintf(w, "time scale\tthe timers run %d times slower\n", s.TimeScale)
	}
	fmt.Fprintf(w, "control datagram\t%s\n", control)
	fmt.Fprintf(w, "connection manager\tconnections: %d; IDs: %d; lingering: %d\n", s.CM.Connections, s.CM.IDs, s.CM.Lingering)
	target := "off"
	if t := s.Perftest; t.Port != 0 {
		target = fmt.Sprintf("port %d; clients: %d; memory: %v", t.Port, t.Clients, config.ByteSize(t.Memory))
	}
	fmt.Fprintf(w, "perftest target\t%s\n", target)
}

func printCounters(w io.Writer, title string, counters map[string]uint64) {
	fmt.Fprintf(w, "\n%s\n", title)
	for _, name := range slices.Sorted(maps.Keys(counters)) {
		fmt.Fprintf(w, "%s\t%d\n", name, counters[name])
	}
}
