package testbed

import (
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/roced/roced/internal/testenv"
)

// Direction picks RoCE packets by their way through a host's kernel. Except on udp, roced's own packets
// go past nftables, so faults are set on the host that runs rxepeer, or on the router.
type Direction string

// The directions.
const (
	Arriving Direction = "input"
	Leaving  Direction = "output"
	// Forwarded is both ways through the router.
	Forwarded Direction = "forward"
)

// Fault is an nftables rule on RoCE packets.
type Fault struct {
	host  *Host
	table string
}

var faultsMade atomic.Int64

// Lose drops a random share of the packets, in steps of 0.01%.
func (h *Host) Lose(direction Direction, percent float64) *Fault {
	h.t.Helper()
	return h.Filter(direction, fmt.Sprintf("numgen random mod 10000 <= %.0f", percent*100-1), "drop")
}

// LoseOne drops one packet: the nth from now, counted from 1.
func (h *Host) LoseOne(direction Direction, n int) *Fault {
	h.t.Helper()
	return h.Filter(direction, nth(n), "drop")
}

// CorruptOne flips a bit of the PSN in one packet: the nth from now, counted from 1. It clears the UDP
// checksum, so that only the ICRC can tell.
func (h *Host) CorruptOne(direction Direction, n int) *Fault {
	h.t.Helper()
	return h.Filter(direction, nth(n), "@th,144,16 set @th,144,16 ^ 1 udp checksum set 0")
}

func nth(n int) string { return fmt.Sprintf("numgen inc mod 4000000000 == %d", n-1) }

// Filter applies an nftables action to the RoCE packets that match.
func (h *Host) Filter(direction Direction, match, action string) *Fault {
	h.t.Helper()
	testenv.NeedTools(h.t, "nft")
	f := &Fault{host: h, table: fmt.Sprintf("fault%d", faultsMade.Add(1))}
	h.Run("nft", fmt.Sprintf(`table inet %s {
		counter hits {}
		chain roce {
			type filter hook %s priority 0
			udp dport 4791 %s counter name hits %s
		}
	}`, f.table, direction, match, action))
	return f
}

// Hits returns the number of packets that the fault has struck.
func (f *Fault) Hits() (packets int) {
	f.host.t.Helper()
	var listing struct {
		Nftables []struct{ Counter struct{ Packets int } }
	}
	must(f.host.t, json.Unmarshal([]byte(f.host.Run("nft", "--json", "list", "counter", "inet", f.table, "hits")), &listing))
	for _, entry := range listing.Nftables {
		packets += entry.Counter.Packets
	}
	return packets
}

// Remove ends the fault.
func (f *Fault) Remove() {
	f.host.t.Helper()
	f.host.Run("nft", "delete", "table", "inet", f.table)
}
