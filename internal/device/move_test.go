package device

import (
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
)

func TestALoopMovesOnlyIfFramesNeverComeWhileItRuns(t *testing.T) {
	type step struct {
		after   time.Duration
		outcome stepOutcome
	}
	const rounds, longTakes = 1000, 300 * time.Microsecond
	idle, next := step{stepTakes, foundNothing}, step{stepTakes, received}
	for name, c := range map[string]struct {
		round       []step
		least, most int
	}{
		"brief turns":                      {[]step{idle, {othersTake, received}}, rounds / moveAfter / 2, rounds / moveAfter},
		"long turns that leave a backlog":  {[]step{idle, {longTakes, received}, next, next}, rounds / moveAfter * 2, rounds / moveAfter * longTurn},
		"long turns and sleeps":            {[]step{idle, {longTakes, received}, {0, fellAsleep}, {longTakes, received}}, rounds / moveAfter * 2, rounds / moveAfter * longTurn},
		"sleeps alone":                     {round: []step{{0, fellAsleep}, {longTakes, received}}},
		"nobody takes the core":            {round: []step{idle, {nobodyTakes, received}}},
		"a stream beside a polling client": {round: []step{idle, {othersTake, received}, next}},
		"frames while it polls":            {round: []step{idle, {longTakes, received}, idle, next}},
		"frames while it sends":            {round: []step{idle, {longTakes, received}, {stepTakes, sentOnly}, {longTakes, received}}},
	} {
		var m mover
		moves, now := 0, clock.Instant(time.Second)
		for range rounds {
			for _, s := range c.round {
				now = now.Add(s.after)
				if m.after(now, s.outcome) {
					moves++
				}
			}
		}
		if moves < c.least || moves > c.most {
			t.Errorf("%s: %d moves, want %d to %d", name, moves, c.least, c.most)
		}
	}
}
