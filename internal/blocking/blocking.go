// Package blocking lets a loop make calls that may block, and go on without one that does.
//
// Handing a call to another goroutine wakes a thread. So the loop runs as a coroutine, and the goroutine that resumes
// it, its carrier, makes the call on the same thread. If that sticks, a watchdog starts another carrier.
package blocking

import (
	"iter"
	"sync/atomic"
	"time"
)

const (
	// Patience is about the longest that Try waits.
	Patience = 8 * time.Millisecond

	tick = 2 * time.Millisecond
	// idleTicks without a call end the watchdog.
	idleTicks = 16
)

// Caller makes the calls of one loop. Without Run it hands each to a new goroutine.
type Caller struct {
	resume func() (struct{}, bool)
	yield  func(struct{}) bool

	call, late func()
	ended      bool
	// calls is odd during a call. Whoever makes it even again carries the loop on.
	calls   atomic.Uint64
	watched atomic.Bool
}

// Run starts the loop, which must not lock its thread.
func (c *Caller) Run(loop func()) {
	go func() {
		// Here, since a coroutine that is made on a locked thread could never leave it.
		c.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
			c.yield = yield
			loop()
		})
		c.carry()
	}()
}

// Try makes a call, and reports whether it has ended. If not, it goes on, and late follows it on its goroutine.
func (c *Caller) Try(call, late func()) (ended bool) {
	if c.yield == nil {
		return handOver(call, late)
	}
	c.call, c.late, c.ended = call, late, false
	c.yield(struct{}{})
	return c.ended
}

func (c *Caller) carry() {
	for {
		if _, more := c.resume(); !more {
			return
		}
		call, late := c.call, c.late
		number := c.calls.Add(1)
		if !c.watched.Load() && !c.watched.Swap(true) {
			go c.watch()
		}
		call()
		if !c.calls.CompareAndSwap(number, number+1) {
			late()
			return
		}
		c.ended = true
	}
}

func (c *Caller) watch() {
	seen, ticks := c.calls.Load(), 0
	for {
		time.Sleep(tick)
		ticks++
		switch number := c.calls.Load(); {
		case number != seen:
			seen, ticks = number, 0
		case number%2 == 1:
			// The call may have begun a tick before it was seen.
			if ticks >= int(Patience/tick)-1 && c.calls.CompareAndSwap(number, number+1) {
				go c.carry()
			}
		case ticks >= idleTicks:
			c.watched.Store(false)
			if c.calls.Load() == seen || c.watched.Swap(true) {
				return
			}
		}
	}
}

func handOver(call, late func()) (ended bool) {
	done, abandoned := make(chan struct{}), make(chan struct{})
	go func() {
		call()
		select {
		case done <- struct{}{}:
		case <-abandoned:
			late()
		}
	}()
	select {
	case <-done:
		return true
	case <-time.After(Patience):
		close(abandoned)
		return false
	}
}
