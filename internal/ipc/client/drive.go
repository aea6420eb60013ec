package client

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
)

// A driver that finds no completion spins, then offers its core to others, then naps. The daemon may need
// that core to make the completion. The C library's polls do the same.
const (
	spinFor  = 2 * time.Microsecond
	yieldFor = 100 * time.Microsecond
	nap      = 50 * time.Microsecond
)

// Drive calls step on this goroutine until it is done or fails.
func (d *Device) Drive(ctx context.Context, step func(now clock.Instant) (done bool, err error)) error {
	for movedAt := clock.Now(); ; {
		now := clock.Now()
		if done, err := step(now); done || err != nil {
			return err
		}
		select {
		case <-d.gone:
			return ErrGone
		case <-ctx.Done():
			return context.Cause(ctx)
		default:
		}
		switch idle := now.Sub(movedAt); {
		case d.polled.Load():
			d.polled.Store(false)
			movedAt = now
		case idle > yieldFor:
			sleep(nap)
		case idle > spinFor:
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	}
}

// sleep is for times below a millisecond, which Go's idle timers round up.
func sleep(duration time.Duration) {
	timeout := unix.NsecToTimespec(int64(duration))
	_ = unix.Nanosleep(&timeout, nil) // a signal only shortens it
}
