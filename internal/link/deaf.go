package link

import (
	"fmt"
	"time"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/clock"
)

// suspicionTimeout is longer than a connection manager waits before it asks again.
const suspicionTimeout = 10 * time.Second

// evidence is what one look at an xdp link finds.
type evidence struct {
	afxdp.Audit
	// wronglyPassed frames have come to the port lock since the last look.
	wronglyPassed uint64
	// queueErr is why a queue is still without a socket.
	queueErr error
}

// deafness decides when an xdp link does not hear. One look that finds frames missing may be an accident, such as
// a driver's reset. Two are not, and a peer that retries supplies the second.
type deafness struct {
	last afxdp.Audit
	// unservedEarlier is from the look before the last: the port lock gets a frame after the program has counted it.
	unservedEarlier uint64

	suspected bool
	since     clock.Instant
}

// judge returns the likely cause if the link is deaf.
func (d *deafness) judge(now clock.Instant, e evidence) (cause string) {
	cause = d.explain(e)
	d.last, d.unservedEarlier = e.Audit, d.last.Unserved
	if cause == "" {
		return ""
	}
	confirmed := d.suspected && now.Sub(d.since) < suspicionTimeout
	d.suspected, d.since = true, now
	if !confirmed {
		return ""
	}
	return cause
}

func (d *deafness) explain(e evidence) string {
	switch {
	case e.Vanished > d.last.Vanished:
		return "frames are redirected but reach no socket: the driver cannot redirect, or hands the program to a device beneath it"
	case e.Stranded > d.last.Stranded && e.queueErr != nil:
		return fmt.Sprintf("frames arrive on a receive queue that cannot be served (%v)", e.queueErr)
	case e.wronglyPassed > 0 && e.Unserved == d.unservedEarlier:
		return "frames reach the host past the XDP program: the driver does not run it, or hides their headers from it"
	}
	return ""
}
