package paths

import (
	"fmt"
	"slices"
	"time"

	"github.com/roced/roced/internal/clock"
)

// counts are of both hosts, since the start.
type counts struct {
	sent, again, overflows        int
	timeouts, cuts, trainsRefused uint64
	failed                        int // queue pairs whose far end is there
}

type sample struct {
	counts
	at       clock.Instant
	received map[*stream][]int
	cubic    int
}

func (w *world) sample() sample {
	s := sample{at: w.now, received: map[*stream][]int{}, cubic: w.tcp.delivered}
	for _, h := range w.hosts {
		c := h.counters()
		s.sent += h.port.sent
		s.again += h.port.again
		s.overflows += h.port.overflows
		s.timeouts += c.LocalAckTimeoutErr
		s.cuts += c.WindowCuts
		s.trainsRefused += c.OffloadRefused
	}
	for _, stream := range w.streams {
		s.received[stream] = stream.received()
		if !stream.dead {
			s.failed += stream.failed
		}
	}
	return s
}

// result is what a run showed. Rates are of payload, in bits a second.
type result struct {
	counts
	path      path
	took      time.Duration
	rates     [][]float64 // by load and queue pair
	cubicRate float64
	latencies [][]time.Duration // by load
	finished  bool              // before its time was up
	collapsed bool
}

func (w *world) resultSince(from sample) result {
	to := w.sample()
	rate := func(bytes int) float64 { return float64(bytes) * 8 / to.at.Sub(from.at).Seconds() }
	r := result{
		counts: to.counts, path: w.path, took: time.Duration(w.now), cubicRate: rate(to.cubic - from.cubic),
		finished: w.over() && !w.collapsed, collapsed: w.collapsed,
	}
	for _, s := range w.streams {
		rates := make([]float64, s.qps)
		for i, bytes := range to.received[s] {
			if before := from.received[s]; before != nil {
				bytes -= before[i]
			}
			rates[i] = rate(bytes)
		}
		r.rates, r.latencies = append(r.rates, rates), append(r.latencies, s.latencies)
	}
	return r
}

func sum[T float64 | time.Duration](values []T) (total T) {
	for _, v := range values {
		total += v
	}
	return total
}

func (r result) rate() float64 { return sum(slices.Concat(r.rates...)) }

// share is the rate as a part of what TCP could get.
func (r result) share() float64 { return r.rate() / r.path.tcpRate() }

// waste is the part of the packets that had been sent before.
func (r result) waste() float64 { return float64(r.again) / float64(max(r.sent, 1)) }

// latency returns what requests took at most during a part of the time. Counting requests instead would hide a
// long wait, in which no others are made.
func (r result) latency(load int, part float64) time.Duration {
	sorted := slices.Sorted(slices.Values(r.latencies[load]))
	left := time.Duration(part * float64(sum(sorted)))
	for _, d := range sorted {
		if left -= d; left <= 0 {
			return d
		}
	}
	return 0
}

func (r result) String() string {
	return fmt.Sprintf("%7.1f Mbit/s %3.0f%%  again %4.1f%%  dropped %6d  time-outs %4d  failed %3d  cuts %4d",
		r.rate()/1e6, 100*r.share(), 100*r.waste(), r.overflows, r.timeouts, r.failed, r.cuts)
}
