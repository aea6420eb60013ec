package sim

import (
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
)

// channel is one direction of the network: a bottleneck, if it has a rate, and then a delay. It knows only
// sizes and times, so any traffic can share it, and an experiment can read its counts.
type channel struct {
	delay  time.Duration
	jitter time.Duration // the most that the port adds to each packet's delay
	rate   int64         // bits a second; zero is no bottleneck
	buffer int           // bytes that may wait, with the frame being sent

	freeAt          clock.Instant // when all that waits will have left
	passed, dropped int           // bytes
}

// backlog returns the bytes in the buffer.
func (c *channel) backlog(now clock.Instant) int {
	return int(max(c.freeAt.Sub(now), 0).Seconds() * float64(c.rate) / 8)
}

// longestWay returns the most time that a frame takes, faults aside.
func (c *channel) longestWay() time.Duration {
	if c.rate == 0 {
		return c.delay + c.jitter
	}
	return c.delay + c.jitter + c.timeFor(c.buffer)
}

func (c *channel) timeFor(size int) time.Duration {
	return time.Duration(int64(size) * 8 * int64(time.Second) / c.rate)
}

// carry returns when a frame arrives, or false if it finds the buffer full.
func (c *channel) carry(now clock.Instant, size int) (arrives clock.Instant, ok bool) {
	if c.rate == 0 {
		c.passed += size
		return now.Add(c.delay), true
	}
	if c.backlog(now)+size > c.buffer {
		c.dropped += size
		return clock.Never, false
	}
	c.passed += size
	c.freeAt = max(c.freeAt, now).Add(c.timeFor(size))
	return c.freeAt.Add(c.delay), true
}

// drawChannel draws what both directions are like.
func (w *world) drawChannel() channel {
	c := channel{delay: latency}
	if w.crowded || w.oneIn(3) {
		c.delay = pick(w, 100*time.Microsecond, 500*time.Microsecond, 2*time.Millisecond)
		w.tally["long path"]++
	}
	if w.oneIn(3) || w.crowded && w.oneIn(2) {
		c.rate, c.buffer = pick[int64](w, 100e6, 1e9, 10e9), pick(w, 8<<10, 32<<10, 128<<10)
		if w.tally["bottleneck"]++; w.crowded {
			w.tally["hundreds of queue pairs at a bottleneck"]++
		}
	}
	if w.oneIn(5) {
		c.jitter = c.delay / pick[time.Duration](w, 1, 2, 20)
		w.tally["jitter"]++
	}
	w.trace("the path: delay %v, jitter %v, %d bit/s, buffer %d", c.delay, c.jitter, c.rate, c.buffer)
	return c
}

func TestABottleneckKeepsItsRateAndDropsTheTail(t *testing.T) {
	const size, frameTime = 1250, 100 * time.Microsecond
	c := channel{delay: time.Millisecond, rate: 100e6, buffer: 4 * size}
	for i := range 6 {
		arrives, ok := c.carry(0, size)
		if want := c.delay + time.Duration(i+1)*frameTime; ok != (i < 4) || ok && time.Duration(arrives) != want {
			t.Errorf("frame %d of a burst arrives at %v (%v)", i, time.Duration(arrives), ok)
		}
	}
	for now := clock.Instant(0); now < clock.Instant(time.Second); now = now.Add(frameTime / 2) {
		c.carry(now, size)
	}
	if want := int(c.rate / 8); c.passed < want || c.passed > want+c.buffer {
		t.Errorf("offered twice its rate for a second, it passed %d bytes, want %d", c.passed, want)
	}
}
