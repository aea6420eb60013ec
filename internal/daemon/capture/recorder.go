package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/link"
)

// drainInterval stands in for a wake-up, which would cost the engine a system call.
const drainInterval = 2 * time.Millisecond

// Device is a running device.Device.
type Device interface{ SetTap(link.Tap) error }

// Recorder runs a device's captures, one at a time. It is safe for concurrent use.
type Recorder struct {
	Device Device
	busy   atomic.Bool
	lost   atomic.Uint64
}

// Lost counts the frames that ended captures had no room for.
func (r *Recorder) Lost() uint64 { return r.lost.Load() }

// Start begins to record up to snap bytes of each frame, or all for zero. The caller must then call stream
// once, which writes records until its context ends or the writer fails.
func (r *Recorder) Start(snap int) (stream func(context.Context, io.Writer) error, err error) {
	if snap < 0 || snap > MaxFrame {
		return nil, fmt.Errorf("the snap length is %d; it must be from 0 to %d", snap, MaxFrame)
	}
	if r.busy.Swap(true) {
		return nil, errors.New("another capture is running, and there can be only one: end that first")
	}
	memory, err := unix.Mmap(-1, 0, RingSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		r.busy.Store(false)
		return nil, fmt.Errorf("allocate the capture's ring: %w", err)
	}
	ring := &ring{bytes: memory, snap: cmp.Or(snap, MaxFrame)}
	release := func() {
		r.lost.Add(ring.lost.Load())
		_ = unix.Munmap(memory) // it is mapped
		r.busy.Store(false)
	}
	if err := r.Device.SetTap(ring); err != nil {
		release()
		return nil, err
	}
	return func(ctx context.Context, w io.Writer) (err error) {
		defer release()
		for tick := time.Tick(drainInterval); err == nil && ctx.Err() == nil; <-tick {
			err = ring.drain(w)
		}
		_ = r.Device.SetTap(nil) // a closed device shows it nothing either
		if err == nil {
			err = ring.drain(w)
		}
		if err == nil {
			err = ring.finish(w)
		}
		return err
	}, nil
}
