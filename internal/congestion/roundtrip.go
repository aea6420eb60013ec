package congestion

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	// jitter is what two hosts add to a round trip by themselves.
	jitter = 200 * time.Microsecond
	// longPath is a round trip that hosts alone do not explain.
	longPath = 200 * time.Microsecond
	// leastLasts is the age at which the shortest round trip gives way to a longer one that met no queue of ours.
	leastLasts = 5 * time.Second
	// A host that loses its CPU just after reading the clock measures too little. So a new shortest round trip needs
	// another within so many samples.
	confirmWithin = 16
)

// roundTrip is what is known of the time from a request to its answer. All is zero before the first.
type roundTrip struct {
	smoothed, variance time.Duration
	latest, previous   time.Duration // the last samples, each of another step
	latestAt           clock.Instant

	least      time.Duration
	leastAt    clock.Instant
	rumour     time.Duration // a shorter one
	rumourLeft int
}

func (t *roundTrip) measure(now clock.Instant, sample time.Duration, alone bool) {
	sample = max(sample, 1)
	switch {
	case t.least == 0, alone && sample > t.least && now.Sub(t.leastAt) > leastLasts:
		t.least, t.leastAt, t.rumourLeft = sample, now, 0
	case now == t.latestAt:
	case sample > t.least:
		t.rumourLeft = max(t.rumourLeft-1, 0)
	case t.rumourLeft == 0:
		t.rumour, t.rumourLeft = sample, confirmWithin
	default:
		t.least, t.leastAt = max(sample, t.rumour), now
		t.rumour, t.rumourLeft = min(sample, t.rumour), confirmWithin
	}
	t.note(now, sample)
}

// note takes a sample that may be of another copy of the packet, and so cannot be the shortest.
func (t *roundTrip) note(now clock.Instant, sample time.Duration) {
	if now != t.latestAt {
		t.previous = t.latest
	}
	t.latest, t.latestAt = sample, now
	t.smooth(sample)
}

// smooth is TCP's estimator (RFC 6298).
func (t *roundTrip) smooth(sample time.Duration) {
	if t.smoothed == 0 {
		t.smoothed, t.variance = sample, sample/2
		return
	}
	t.variance += ((t.smoothed - sample).Abs() - t.variance) / 4
	t.smoothed += (sample - t.smoothed) / 8
}

// unqueued is the longest round trip that shows no queue.
func (t *roundTrip) unqueued() time.Duration { return t.least + t.least/4 + jitter }

// recent takes two samples, since a host that loses its CPU spoils one.
func (t *roundTrip) recent() time.Duration { return min(t.latest, t.previous) }

func (t *roundTrip) queue() time.Duration { return t.recent() - t.unqueued() }

func (t *roundTrip) queued() bool { return t.queue() > 0 }

// deeplyQueued allows for a path whose delay varies by itself.
func (t *roundTrip) deeplyQueued() bool { return t.queue() > t.least/4 }

// unqueuedShare is the part of the window that would leave no queue.
func (t *roundTrip) unqueuedShare() float64 { return float64(t.unqueued()) / float64(t.recent()) }

// patience is how long an answer can take, or zero if that is not known.
func (t *roundTrip) patience() time.Duration {
	if t.smoothed == 0 {
		return 0
	}
	usual := max(t.smoothed, t.latest)
	return usual + usual/4 + 4*t.variance + jitter/2
}
