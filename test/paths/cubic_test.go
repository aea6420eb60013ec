package paths

import (
	"math"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	tcpPayload, tcpFrame = 1448, 1514
	tcpTurnaround        = 50 * time.Microsecond // of both hosts together

	// RFC 9438's constants.
	cubicC, cubicBeta = 0.4, 0.7
	cubicAlpha        = 3 * (1 - cubicBeta) / (1 + cubicBeta)
)

// cubic is a TCP stream that always has data. It learns each segment's fate after one round trip, as with SACK,
// so it has no time-outs. Windows are in segments.
type cubic struct {
	out      *channel
	startAt  clock.Instant
	inFlight []segment

	window, renoWindow float64
	plateau            float64 // zero in slow start
	cutAt              clock.Instant
	delivered          int // bytes
}

type segment struct {
	sent, known clock.Instant
	fate        fate
}

func newCubic(out *channel, startAt clock.Instant) *cubic {
	return &cubic{out: out, startAt: startAt, window: 10, cutAt: -1}
}

func (c *cubic) due() clock.Instant {
	if len(c.inFlight) == 0 {
		return c.startAt
	}
	return c.inFlight[0].known
}

func (c *cubic) step(now clock.Instant) {
	for ; len(c.inFlight) > 0 && c.inFlight[0].known <= now; c.inFlight = c.inFlight[1:] {
		switch s := c.inFlight[0]; {
		case s.fate == carried:
			c.delivered += tcpPayload
			if s.sent >= c.cutAt {
				c.grow(now)
			}
		case s.sent >= c.cutAt:
			c.cut(now)
		}
	}
	for len(c.inFlight) < int(c.window) {
		arrives, what := c.out.carry(now, tcpFrame)
		c.inFlight = append(c.inFlight, segment{now, arrives.Add(c.out.delay + tcpTurnaround), what})
	}
}

func (c *cubic) grow(now clock.Instant) {
	if c.plateau == 0 {
		c.window++
		return
	}
	t := now.Sub(c.cutAt).Seconds() - math.Cbrt(c.plateau*(1-cubicBeta)/cubicC)
	target := min(max(c.plateau+cubicC*t*t*t, c.window), 1.5*c.window)
	c.renoWindow += cubicAlpha / c.window
	c.window = max(c.window+(target-c.window)/c.window, c.renoWindow)
}

func (c *cubic) cut(now clock.Instant) {
	c.plateau, c.cutAt = c.window, now
	c.window = max(c.window*cubicBeta, 2)
	c.renoWindow = c.window
}

func TestCubicAloneFillsAPort(t *testing.T) {
	for _, p := range ports {
		r := scenario{path: p, lasts: p.timeFor(100 << 20), cubic: true}.run(t)
		if share := r.cubicRate / p.tcpRate(); share < 0.98 || share > 1.01 {
			t.Errorf("%s: it gets %.3f of the port", p.name, share)
		}
	}
}
