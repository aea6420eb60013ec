package perftest

import (
	"math"
	"slices"
	"time"
)

// latencyOf summarises the gaps between posts as perftest does, which leaves the two largest out of the
// averages and the largest out of the maximum. A gap spans the given number of trips. It sorts gaps.
func latencyOf(gaps []time.Duration, trips int) *Latency {
	slices.Sort(gaps)
	at := func(i int) float64 { return microseconds(gaps[i], trips) }
	kept := len(gaps) - 2
	percentile := func(p float64) float64 { return at(int(math.Ceil(float64(kept) * p))) }
	l := &Latency{
		Min: at(0), Max: at(kept), Median: (at((kept-1)/2) + at(kept/2)) / 2,
		P99: percentile(0.99), P999: percentile(0.999),
	}
	for i := range kept {
		l.Average += at(i)
	}
	l.Average /= float64(kept)
	for i := range kept {
		l.Deviation += (at(i) - l.Average) * (at(i) - l.Average)
	}
	l.Deviation = math.Sqrt(l.Deviation / float64(kept))
	return l
}

func microseconds(gap time.Duration, trips int) float64 { return float64(gap) / 1e3 / float64(trips) }

// shortestTimePerMessage returns the least (completed[j] - posted[i]) / (j - i + 1) over i <= j, in
// nanoseconds. Entries of completed are zero for unsignalled messages; the last is signalled.
//
// Trying every pair is quadratic. This is Dinkelbach's method: each linear pass finds the stretch that
// beats the best ratio so far by the most, and a handful of passes end at the optimum.
func shortestTimePerMessage(posted, completed []time.Duration) float64 {
	ratio := func(i, j int) float64 { return float64(completed[j]-posted[i]) / float64(j-i+1) }
	best := ratio(0, len(posted)-1)
	for {
		next, gain := best, 0.0
		start := 0
		for j := range posted {
			if float64(posted[j]-posted[start]) > best*float64(j-start) {
				start = j
			}
			if completed[j] == 0 {
				continue
			}
			if g := best*float64(j-start+1) - float64(completed[j]-posted[start]); g > gain {
				next, gain = ratio(start, j), g
			}
		}
		if next >= best {
			return best
		}
		best = next
	}
}
