package perftest

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestLatencyStatistics(t *testing.T) {
	var gaps []time.Duration
	for _, us := range []time.Duration{900, 8, 2, 100, 4, 6} {
		gaps = append(gaps, us*time.Microsecond)
	}
	want := Latency{Min: 1, Max: 50, Median: 2.5, Average: 2.5, Deviation: math.Sqrt(1.25), P99: 50, P999: 50}
	if got := latencyOf(gaps, 2); *got != want {
		t.Errorf("got %+v, want %+v", *got, want)
	}
}

func TestPeakEqualsTryingEveryPair(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 60).Draw(t, "messages")
		posted, completed := make([]time.Duration, n), make([]time.Duration, n)
		var post, completion time.Duration
		want := math.Inf(1)
		for j := range n {
			post += time.Duration(rapid.IntRange(0, 1000).Draw(t, "pause"))
			posted[j] = post
			if j < n-1 && rapid.Bool().Draw(t, "unsignalled") {
				continue
			}
			completion = max(completion, post) + time.Duration(rapid.IntRange(1, 1000).Draw(t, "delay"))
			completed[j] = completion
			for i := range j + 1 {
				want = min(want, float64(completion-posted[i])/float64(j-i+1))
			}
		}
		if got := shortestTimePerMessage(posted, completed); math.Abs(got-want) > 1e-6 {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
