package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/roced/roced/verbs"
)

// smallRequest is 64 bytes at a time, on a client of its own.
type smallRequest struct {
	name string
	op   verbs.Op
	// inward is asked by the far host, so that the crowded daemon is the responder.
	inward bool
}

// neighbourRows show what another client's queue pairs to the same host add to a small request's latency.
func (r *rig) neighbourRows() (rows []row) {
	dead := writing(3000, 1)
	dead.dead = true
	for _, request := range []smallRequest{{"WRITE", verbs.OpWrite, false}, {"READ", verbs.OpRead, false}, {"inward READ", verbs.OpRead, true}} {
		idle := r.latencies(request, "idle", load{})
		for _, crowded := range [][]measure{r.latencies(request, "beside 2000 busy", writing(2000, 1)), r.latencies(request, "beside 3000 dead", dead)} {
			for i, work := range crowded {
				rows = append(rows, row{work: work, baseline: idle[i]})
			}
		}
	}
	return rows
}

// latencies are quantiles of one run. They are infinite if a request fails.
func (r *rig) latencies(request smallRequest, company string, crowd load) (measures []measure) {
	veth := path{name: "veth"}
	run := share(func() (outcome, error) {
		return onServedPath(r, veth, func(s pathSite) (outcome, error) { return r.amidst(s, request, crowd) })
	})
	for i, name := range []string{"median", "p99", "longest"} {
		label := veth.label(fmt.Sprintf("64-byte %s, %s, %s", request.name, company, name))
		measures = append(measures, measure{label, microseconds, run.figure(func(o outcome) float64 {
			if len(o.failed) > 0 {
				return math.Inf(1)
			}
			sorted := slices.Sorted(slices.Values(o.latencies))
			return sorted[int([]float64{0.5, 0.99, 1}[i]*float64(len(sorted)-1))]
		})})
	}
	return measures
}

func (r *rig) amidst(s pathSite, request smallRequest, crowd load) (outcome, error) {
	daemons := s.daemons
	if request.inward {
		slices.Reverse(daemons[:])
	}
	small, err := load{op: request.op, size: 64, qps: 1, depth: 1}.connect(daemons)
	if err != nil {
		return outcome{}, err
	}
	defer small.close()
	if crowd.qps == 0 {
		return small.run(r.duration())
	}
	others, err := crowd.connect(s.daemons)
	if err != nil {
		return outcome{}, err
	}
	ended := make(chan error)
	go func() { ended <- r.crowd(others) }()
	o, err := small.run(r.duration())
	errCrowd := <-ended
	_, errAccount := s.account(o)
	return o, errors.Join(err, errCrowd, errAccount)
}

// crowd runs the other client and ends it. One with dead queue pairs leaves early, so that its leaving is timed too.
func (r *rig) crowd(f *flow) error {
	defer f.close()
	stay := r.duration()
	if f.dead {
		stay = stay * 3 / 4
	}
	o, err := f.run(stay)
	progress("  the other client: %.0f Mbit/s for %v, %d QPs failed", o.megabits(), o.took.Round(time.Millisecond), len(o.failed))
	return err
}
