package reorder

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	shortestWait, longestWait = 50 * time.Microsecond, 10 * time.Millisecond
	// earlyForLoss is how many packets past a gap prove it a loss, on a path that keeps their order.
	earlyForLoss = 3
)

// Tolerance is how long the gaps in one host's packets are given to fill. The zero value has seen no reordering.
type Tolerance struct{ wait time.Duration }

// LostAt returns when a gap counts as a loss, if it opened at some time and so many packets are past it.
func (t *Tolerance) LostAt(opened clock.Instant, early int) clock.Instant {
	if t.wait == 0 && early >= earlyForLoss {
		return opened
	}
	return opened.Add(max(t.wait, shortestWait))
}

// Reordered takes the time after which a packet came by itself. One sample can only double the wait, since a repeat
// can be mistaken for the first copy.
func (t *Tolerance) Reordered(late time.Duration) {
	t.wait = max(t.wait, shortestWait, min(late*3/2, 2*t.wait+shortestWait, longestWait))
}

// Lost follows a gap that did not fill in time.
func (t *Tolerance) Lost() {
	if t.wait -= t.wait / 16; t.wait < shortestWait {
		t.wait = 0
	}
}
