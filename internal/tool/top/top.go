// Package top turns two snapshots of a daemon into a screen of rates.
package top

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/term"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/daemon/metrics"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/tool/rate"
	"github.com/roced/roced/internal/tool/status"
)

// row is a queue pair with what it did between the snapshots.
type row struct {
	rdma.QPStatus
	recent rdma.Stats
}

// Render writes the rates from one snapshot to the next: failed queue pairs first, then the busiest. With a
// positive limit it writes at most that many lines.
func Render(out io.Writer, before, after *rdma.Status, elapsed time.Duration, limit int) error {
	gbit := func(bytes uint64) rate.Gbps { return rate.Gbps(float64(bytes) * 8 / 1e9 / elapsed.Seconds()) }
	perSecond := func(count uint64) float64 { return float64(count) / elapsed.Seconds() }
	was, is := &before.Counters, &after.Counters
	state := "up"
	if !after.Up {
		state = "DOWN"
	}
	fmt.Fprintf(out, "%s %s, %s (%s mode), path MTU %d, %d queue pairs\n", after.Interface, state, after.Backend, after.Mode, after.MTU, len(after.QPs))
	fmt.Fprintf(out, "in %v, %.0f packets/s; out %v, %.0f packets/s\n",
		gbit(growth(was.RxBytes, is.RxBytes)), perSecond(growth(was.RxPackets, is.RxPackets)),
		gbit(growth(was.TxBytes, is.TxBytes)), perSecond(growth(was.TxPackets, is.TxPackets)))
	fmt.Fprintf(out, "rising: %s\n\n", cmp.Or(strings.Join(rising(before, after), ", "), "no error counter"))

	const headerLines = 5
	rows, hidden := rowsOf(before, after), 0
	if room := max(limit-headerLines, 1); limit > 0 && len(rows) > room {
		rows, hidden = rows[:room-1], len(rows)-room+1
	}
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "QPN\tTYPE\tSTATE\tPEER\tIN\tOUT\tRETRANS/S\tRETRANS\tTIMEOUTS\tPROCESS\tERROR")
	for _, r := range rows {
		peer := "-"
		if r.Peer.IsValid() {
			peer = r.Peer.String()
		}
		fmt.Fprintf(w, "%d\t%s\t%s\t%s\t%v\t%v\t%.0f\t%d\t%d\t%s\t%s\n", r.QPN, r.Transport, r.State, peer, gbit(r.recent.ReceivedBytes),
			gbit(r.recent.SentBytes), perSecond(r.recent.RetransmittedPackets), r.RetransmittedPackets, r.Timeouts, status.Process(&r.QPStatus), r.Error)
	}
	if hidden > 0 {
		fmt.Fprintf(w, "and %d more\n", hidden)
	}
	return w.Flush()
}

// growth takes a count that fell for one that began again.
func growth(before, after uint64) uint64 {
	if after < before {
		return after
	}
	return after - before
}

func rising(before, after *rdma.Status) (list []string) {
	was, is := metrics.ByName(before.Counters), metrics.ByName(after.Counters)
	for _, name := range slices.Sorted(maps.Keys(is)) {
		traffic := strings.HasSuffix(name, "_requests") || slices.Contains(trafficCounters, name)
		if grown := growth(was[name], is[name]); grown > 0 && !traffic {
			list = append(list, fmt.Sprintf("%s +%d", name, grown))
		}
	}
	return list
}

var trafficCounters = []string{"rx_packets", "rx_bytes", "rx_trains", "tx_packets", "tx_bytes", "tx_trains"}

func rowsOf(before, after *rdma.Status) []row {
	earlier := map[bth.QPN]rdma.Stats{}
	for _, q := range before.QPs {
		earlier[q.QPN] = q.Stats
	}
	rows := make([]row, len(after.QPs))
	for i, q := range after.QPs {
		was := earlier[q.QPN]
		rows[i] = row{q, rdma.Stats{
			SentBytes: growth(was.SentBytes, q.SentBytes), ReceivedBytes: growth(was.ReceivedBytes, q.ReceivedBytes),
			RetransmittedPackets: growth(was.RetransmittedPackets, q.RetransmittedPackets),
		}}
	}
	slices.SortFunc(rows, func(a, b row) int {
		return cmp.Or(
			min(len(b.Error), 1)-min(len(a.Error), 1),
			cmp.Compare(b.recent.SentBytes+b.recent.ReceivedBytes, a.recent.SentBytes+a.recent.ReceivedBytes),
			cmp.Compare(a.QPN, b.QPN))
	})
	return rows
}

const minInterval = 50 * time.Millisecond

// Run shows a screen at each interval. A count of zero goes on until ctx ends.
func Run(ctx context.Context, socket api.Socket, interval time.Duration, count uint) error {
	if interval < minInterval {
		return fmt.Errorf("--interval is %v; the least is %v", interval, minInterval)
	}
	var before api.Status
	if err := socket.Call(ctx, api.StatusCall, nil, &before); err != nil {
		return err
	}
	for shown, then := uint(0), time.Now(); count == 0 || shown < count; shown++ {
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
		var after api.Status
		if err := socket.Call(ctx, api.StatusCall, nil, &after); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		now := time.Now()
		if err := show(&before, &after, now.Sub(then)); err != nil {
			return err
		}
		before, then = after, now
	}
	return nil
}

// show redraws a terminal, and adds to anything else.
func show(before, after *api.Status, elapsed time.Duration) error {
	const home, noWrap, wrap = "\x1b[H\x1b[J", "\x1b[?7l", "\x1b[?7h"
	format := "%s\n"
	_, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err == nil {
		format = home + noWrap + "%s" + wrap
	}
	var screen strings.Builder
	if err := Render(&screen, &before.Status, &after.Status, elapsed, height-1); err != nil {
		return err
	}
	_, err = fmt.Printf(format, screen.String())
	return err
}
