// Package bubble runs devices, loop and all, on the fake clock of a testing/synctest bubble.
package bubble

import (
	"net/netip"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/route"
)

// pollTime is how long it takes to find a link empty. The fake clock moves only while all goroutines block.
const pollTime = 20 * time.Microsecond

// end is a memory link that waits on a channel, which the bubble can see, in place of a futex.
type end struct {
	link.Link
	woken     chan struct{}
	peer      *end
	committed bool
}

// NewLinks returns the two ends of a wire. Call it within the bubble. A long WRITE to a device would stop the clock,
// since its loop then spins without looking at the link.
func NewLinks() (link.Link, link.Link) {
	time.Sleep(-time.Duration(clock.Now())) // the bubble begins in the year 2000, before the clock's origin
	near, far := link.NewMemoryPair(1 << 20)
	a, b := &end{Link: near, woken: make(chan struct{}, 1)}, &end{Link: far, woken: make(chan struct{}, 1)}
	a.peer, b.peer = b, a
	return a, b
}

// Open starts a device on a link, until the test ends.
func Open(t testing.TB, l link.Link, address netip.Addr, config device.Config) *device.Device {
	t.Helper()
	port := route.Port{MAC: route.StaticMAC(address), MTU: 1500, Up: true, Addresses: []netip.Prefix{netip.PrefixFrom(address, 24)}}
	d, err := device.New(l, route.Static(port), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() }) // a memory link closes without fail
	return d
}

func (e *end) Commit(size, header, stride int) {
	e.Link.Commit(size, header, stride)
	e.committed = true
}

func (e *end) Flush() bool {
	pending := e.Link.Flush()
	if e.committed {
		e.committed = false
		e.peer.Wake()
	}
	return pending
}

func (e *end) Receive(frames []link.Frame) int {
	n := e.Link.Receive(frames)
	if n == 0 {
		time.Sleep(pollTime)
	}
	return n
}

func (e *end) Wait(deadline clock.Instant) {
	var due <-chan time.Time
	if deadline != clock.Never {
		due = time.After(deadline.Sub(clock.Now()))
	}
	select {
	case <-e.woken:
	case <-due:
	}
}

func (e *end) Wake() {
	select {
	case e.woken <- struct{}{}:
	default:
	}
}
