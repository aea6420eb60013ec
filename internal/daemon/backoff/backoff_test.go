package backoff

import (
	"testing"
	"time"
)

func TestTheDelayDoublesUpToItsLimit(t *testing.T) {
	for failures, seconds := range map[int]time.Duration{0: 0, 1: 0, 2: 10, 3: 20, 6: 160, 7: 300, 1 << 30: 300} {
		if got := Delay(failures); got != seconds*time.Second {
			t.Errorf("%d failures give %v, want %d s", failures, got, seconds)
		}
	}
}
