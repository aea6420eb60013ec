package clock

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"
)

// Scale is how many times slower than real time the protocol's timers run, for a peer that is simulated.
// Zero is 1.
type Scale uint32

// MaxScale keeps the longest ACK time-out, of 2.4 hours, within a Duration.
const MaxScale Scale = 100_000

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Scale) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 10, 32)
	if err != nil || n == 0 || Scale(n) > MaxScale {
		return fmt.Errorf("%q is not a whole number from 1 to %d: give how many times slower the timers are to run", text, MaxScale)
	}
	*s = Scale(n)
	return nil
}

// Stretch returns how long a timer of d really takes.
func (s Scale) Stretch(d time.Duration) time.Duration {
	if s <= 1 {
		return d
	}
	most := math.MaxInt64 / time.Duration(s)
	return min(max(d, -most), most) * time.Duration(s)
}

// Slow returns what the slowed clock reads at a real instant.
func (s Scale) Slow(t Instant) Instant {
	if s <= 1 {
		return t
	}
	return t / Instant(s)
}

// Real returns the real instant at which the slowed clock reaches t.
func (s Scale) Real(t Instant) Instant {
	if t == Never {
		return Never
	}
	return Instant(s.Stretch(time.Duration(t)))
}

// Now reads the slowed clock.
func (s Scale) Now() Instant { return s.Slow(Now()) }

// UnmarshalJSON reads the number that a Scale is marshalled as, which UnmarshalText alone would make an error.
func (s *Scale) UnmarshalJSON(number []byte) error { return json.Unmarshal(number, (*uint32)(s)) }
