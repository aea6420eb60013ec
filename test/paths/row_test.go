package paths

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// row is one line of the table, and what it missed.
type row struct {
	*testing.T
	strict [2]bool
	misses []string
	// waste replaces the usual limit on the share of packets sent again.
	waste float64
}

// runRow runs one row, which returns its line.
func runRow(t *testing.T, name string, strict [2]bool, body func(*row) string) {
	t.Run(name, func(t *testing.T) {
		r := &row{T: t, strict: strict}
		line := body(r)
		if len(r.misses) > 0 {
			line += "  MISSES: " + strings.Join(r.misses, "; ")
		}
		if testing.Verbose() {
			fmt.Printf("%-62s %s\n", t.Name(), line)
		}
		if len(r.misses) > 0 {
			t.Error(line)
		}
	})
}

// withEachPeer runs a row against a host B that recovers selectively, and against a strict one.
func withEachPeer(t *testing.T, name string, body func(*row) string) {
	runRow(t, name+"/selective", [2]bool{}, body)
	runRow(t, name+"/strict", [2]bool{false, true}, body)
}

func (r *row) selective() bool { return r.strict == [2]bool{} }

func (r *row) want(holds bool, format string, args ...any) {
	if miss := fmt.Sprintf(format, args...); !holds && !slices.Contains(r.misses, miss) {
		r.misses = append(r.misses, miss)
	}
}

// run runs a scenario, with the targets that all have.
func (r *row) run(s scenario) result {
	s.strict = r.strict
	got := s.run(r.T)
	r.want(!got.collapsed, "no collapse")
	r.want(got.failed == 0, "no failed QP")
	r.want(got.rate() > 0, "progress")
	r.want(got.trainsRefused == 0 || s.path.disturbs(), "trains kept")
	waste := r.maxWaste(s.path)
	r.want(got.waste() < waste, "under %.0f%% again", 100*waste)
	return got
}

// maxWaste allows for go-back-N, where each gap costs all that was in flight, and for the repeats that fill a long
// path while its gaps are mended.
func (r *row) maxWaste(p path) float64 {
	switch {
	case r.waste != 0:
		return r.waste
	case r.selective() && p.loss > 0:
		return 0.55
	case r.selective():
		return 0.1
	case p.jitter > 0:
		return 0.9
	case p.loss > 0:
		return 0.75
	}
	return 0.3
}

// wantShare takes the least share of TCP's rate with selective recovery, and with go-back-N.
func (r *row) wantShare(got result, selective, strict float64) {
	least := strict
	if r.selective() {
		least = selective
	}
	r.want(got.share() >= least, "%.0f%% of TCP's rate", 100*least)
}
