package perftest

import (
	"cmp"
	"math"
	"time"
)

// RateUnit is the unit of a rate limit, as perftest spells it.
type RateUnit string

// The units.
const (
	Gigabits  RateUnit = "g"
	Mebibytes RateUnit = "M"
	Messages  RateUnit = "p"
)

// Pace limits the payload of a bandwidth test. Its zero value is no limit.
type Pace struct {
	// Rate is in Unit a second, for each queue pair unless it is Shared.
	Rate   float64
	Unit   RateUnit
	Shared bool
	// Burst is how many messages leave together.
	Burst int
}

// due returns how many messages may have been posted, over all queue pairs, some time after the first.
func (p Pace) due(elapsed time.Duration, size, qps int) uint64 {
	perSecond := p.Rate
	switch p.Unit {
	case Gigabits:
		perSecond *= 1e9 / 8 / float64(size)
	case Mebibytes:
		perSecond *= (1 << 20) / float64(size)
	case Messages:
	}
	if !p.Shared {
		perSecond *= float64(qps)
	}
	burst := float64(cmp.Or(p.Burst, 1))
	return uint64(min((math.Floor(elapsed.Seconds()*perSecond/burst)+1)*burst, math.MaxInt64))
}
