package clock

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestTimersFireOnceAtTheirEarliestDeadline(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var all Timers
	timers, due := make([]Timer, 20), slices.Repeat([]Instant{Never}, 20)
	for i := range timers {
		timers[i].Fire = func(now Instant) {
			if due[i] != now {
				t.Fatalf("timer %d fired at %d, want %d", i, now, due[i])
			}
			due[i] = Never
		}
	}
	for now := range Instant(10000) {
		if i := random.IntN(len(timers)); random.IntN(4) == 0 {
			all.Stop(&timers[i])
			due[i] = Never
		} else {
			deadline := now + Instant(random.IntN(40))
			all.FireBy(&timers[i], deadline)
			due[i] = min(due[i], deadline)
		}
		if all.Run(now); all.Next() != slices.Min(due) || all.Next() <= now {
			t.Fatalf("at %d the next deadline is %d, want %d", now, all.Next(), slices.Min(due))
		}
	}
}
