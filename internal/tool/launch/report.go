package launch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/daemon/metrics"
	"github.com/roced/roced/internal/link/fault"
)

var errNoTraffic = errors.New("nothing went over roced, and --require-traffic was given: the program may have used TCP or shared memory instead")

// report follows the program's end.
func (t *Trial) report(ctx context.Context, socket api.Socket) error {
	var s api.Status
	var rules []fault.Status
	if err := socket.Call(ctx, api.StatusCall, nil, &s); err != nil {
		return err
	}
	if err := socket.Call(ctx, api.FaultListCall, nil, &rules); err != nil {
		return err
	}
	if t.Stats {
		printStats(&s, rules)
	}
	// Packets that merely arrived may be anybody's.
	if c := &s.Counters; t.RequireTraffic && c.TxPackets+c.RxWriteRequests+c.RxSendRequests == 0 {
		return errNoTraffic
	}
	return nil
}

func printStats(s *api.Status, rules []fault.Status) {
	c := &s.Counters
	say("sent %d packets (%v) and received %d (%v) on %s, backend %s",
		c.TxPackets, config.ByteSize(c.TxBytes), c.RxPackets, config.ByteSize(c.RxBytes), s.Interface, s.Backend)
	var moved []string
	counters := metrics.ByName(*c)
	for _, name := range slices.Sorted(maps.Keys(counters)) {
		if counters[name] > 0 && !slices.Contains([]string{"rx_packets", "rx_bytes", "tx_packets", "tx_bytes"}, name) {
			moved = append(moved, fmt.Sprint(name, "=", counters[name]))
		}
	}
	if moved != nil {
		say("%s", strings.Join(moved, " "))
	}
	for _, r := range rules {
		say("fault %d (%s) hit %d of %d packets", r.ID, r.Action, r.Hits, r.Matched)
	}
}
