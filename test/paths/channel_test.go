package paths

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	hostRate = 10e9
	burst    = 32 << 10 // what an idle bottleneck lets through at once, as tbf does
)

// path is what both directions of the network are like.
type path struct {
	name   string
	rate   float64 // of the bottleneck, in bits a second
	buffer int     // bytes
	delay  time.Duration
	jitter time.Duration // each packet's delay is off by up to this, either way
	loss   float64
	steady bool // the hosts never stall
}

// tcpRate is the payload that the bottleneck allows TCP, in bits a second.
func (p path) tcpRate() float64 { return p.rate * tcpPayload / tcpFrame }

func timeFor(bytes int, rate float64) time.Duration {
	return time.Duration(float64(bytes) * 8e9 / rate)
}

type fate string

const (
	carried  fate = ""
	overflow fate = "dropped at the bottleneck"
	lost     fate = "lost"
)

// channel is one direction: the sender's own port, a bottleneck that drops the tail, and then loss and delay.
type channel struct {
	path
	random *rand.Rand

	sentUntil clock.Instant // when the sender's port falls idle
	paidUntil clock.Instant // when the bottleneck has earned the tokens for all that it took
	offered   int           // bytes
}

func newChannel(p path, random *rand.Rand) *channel {
	return &channel{path: p, random: random, paidUntil: clock.Instant(0).Add(-timeFor(burst, p.rate))}
}

// backlog returns the bytes in the bottleneck's buffer.
func (c *channel) backlog(now clock.Instant) int {
	return int(float64(max(c.paidUntil.Sub(now), 0)) * c.rate / 8e9)
}

// carry returns when a frame arrives, or would have.
func (c *channel) carry(now clock.Instant, size int) (clock.Instant, fate) {
	c.offered += size
	c.sentUntil = max(c.sentUntil, now).Add(timeFor(size, hostRate))
	at := c.sentUntil
	if c.backlog(at)+size > c.buffer {
		return c.paidUntil.Add(c.delay), overflow
	}
	c.paidUntil = max(c.paidUntil, at.Add(-timeFor(burst, c.rate))).Add(timeFor(size, c.rate))
	at = max(at, c.paidUntil).Add(c.delay)
	if c.jitter > 0 {
		at = at.Add(between(c.random, -c.jitter, c.jitter))
	}
	if c.loss > 0 && c.random.Float64() < c.loss {
		return at, lost
	}
	return at, carried
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

func TestAChannelKeepsItsRateBufferAndLoss(t *testing.T) {
	const size, offers = 1250, 20_000
	c := newChannel(path{rate: 100e6, buffer: 128 << 10, delay: time.Millisecond, loss: 0.05}, rand.New(rand.NewPCG(1, 0)))
	fates, longest := map[fate]int{}, time.Duration(0)
	for i := range offers { // twice its rate, for a second
		now := clock.Instant(i * int(time.Second) / offers)
		at, what := c.carry(now, size)
		fates[what]++
		longest = max(longest, at.Sub(now))
	}
	passed := fates[carried] + fates[lost]
	if want := offers/2 + (burst+c.buffer)/size; passed < want-2 || passed > want+2 {
		t.Errorf("%d frames passed, want %d", passed, want)
	}
	if share := float64(fates[lost]) / float64(passed); share < 0.04 || share > 0.06 {
		t.Errorf("%.3f of them were lost, want %v", share, c.loss)
	}
	if want := c.delay + timeFor(c.buffer, c.rate); (longest - want).Abs() > timeFor(size, c.rate) {
		t.Errorf("the longest way took %v, want %v", longest, want)
	}
}
