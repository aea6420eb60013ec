// Package clock gives the engine its notion of time. The engine takes an Instant as an argument and
// never reads a clock, so a test can replay any run.
package clock

import (
	"math"
	"time"
)

// Instant is a monotonic time in nanoseconds.
type Instant int64

// Never is the deadline of a timer that is not running.
const Never Instant = math.MaxInt64

var origin = time.Now()

// Now reads the monotonic clock.
func Now() Instant { return Instant(time.Since(origin)) }

// Add returns the instant d after t.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(d) }

// Sub returns the time from u to t.
func (t Instant) Sub(u Instant) time.Duration { return time.Duration(t - u) }
