package device

import (
	"context"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/rdma"
)

// driverNap is the longest sleep while a driver runs, since a driver may be watching the time.
const driverNap = time.Millisecond

// Step runs a stepped device once, and reports whether there was anything to do.
func (d *Device) Step(now clock.Instant) bool {
	busy := d.nic.Poll(now)
	d.wakePollers()
	return busy
}

// Deadline returns when an idle stepped device needs its next Step.
func (d *Device) Deadline() clock.Instant { return d.nic.Deadline() }

// Gather returns how long a running loop would let frames collect after a stepped device's last Step.
func (d *Device) Gather() time.Duration { return d.nic.Gather() }

func (d *Device) loop(started chan<- error) {
	defer close(d.stopped)
	var err error
	if len(d.config.CPUs) > 0 {
		runtime.LockOSThread() // for good, so that the thread ends with the loop instead of serving other goroutines
		err = setAffinity(d.config.CPUs)
	}
	started <- err
	if err != nil {
		return
	}
	var listenAt, adviseAt, renewAt clock.Instant
	var placement mover
	idle := idler{busyAt: clock.Now()} // not in the for clause, whose variables Go copies for each step
	for {
		// Calls run after the step, so that work posted before a call is begun before it, as on a card.
		waiting := 0
		if d.called.Load() {
			d.called.Store(false)
			waiting = len(d.calls)
		}
		now := clock.Now()
		slowed := d.config.TimeScale.Slow(now) // the engine's time; the loop and its drivers keep the real one
		outcome := foundNothing
		if now >= listenAt && d.nic.Receive(slowed) {
			outcome, listenAt = received, now.Add(d.nic.Gather())
			idle.received()
		}
		if len(d.drivers) > 0 {
			d.drive(now)
		}
		if d.nic.Transmit(slowed) && outcome != received {
			outcome = sentOnly
		}
		if waiting > 0 {
			if !d.runCalls(waiting) {
				return
			}
			idle.called(now)
		}
		d.wakePollers()
		if placement.after(now, outcome) {
			leaveCore()
			adviseAt = now
		}
		clients := len(d.tenants) > 1
		if clients && now >= adviseAt {
			d.nic.Advise(currentCPU(), runtime.NumCPU())
			adviseAt = now.Add(adviseEvery)
		}
		if now >= renewAt && len(d.config.CPUs) == 0 {
			renewSlice()
			renewAt = now.Add(renewSliceEvery)
		}
		switch pause := idle.after(now, outcome != foundNothing, clients); {
		case pause == yieldCore:
			from := clock.Now()
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
			idle.yielded(from, clock.Now())
		case pause == sleepUntilWoken && waiting == 0:
			d.sleep(now)
			placement.after(now, fellAsleep)
		}
	}
}

func (d *Device) sleep(now clock.Instant) {
	deadline := d.config.TimeScale.Real(d.nic.Deadline())
	if len(d.drivers) > 0 {
		deadline = min(deadline, now.Add(driverNap))
	}
	if d.nic.RequestWakeup() && !d.called.Load() {
		d.nic.Link().Wait(deadline)
	}
	d.nic.CancelWakeup()
}

// Wake ends the loop's sleep. It is for a producer whose doorbell says so.
func (d *Device) Wake() {
	d.waking.RLock()
	defer d.waking.RUnlock()
	if !d.stopping {
		d.link.Wake()
	}
}

// runCalls runs the calls that are waiting, and reports false for the nil one that stops the loop.
func (d *Device) runCalls(waiting int) bool {
	for range waiting {
		call := <-d.calls
		if call == nil {
			return false
		}
		call()
	}
	return true
}

func (d *Device) stop() {
	d.called.Store(true)
	d.link.Wake() // makes room, if other callers have filled the channel
	select {
	case d.calls <- nil:
		d.called.Store(true)
		d.link.Wake()
		<-d.stopped
	case <-d.stopped:
	}
}

// do runs f on the loop and waits for it.
func (d *Device) do(f func() error) error {
	if d.stepped {
		return f()
	}
	result := make(chan error, 1)
	select {
	case d.calls <- func() { result <- f() }:
	case <-d.stopped:
		return rdma.ErrClosed
	}
	d.called.Store(true)
	d.Wake()
	select {
	case err := <-result:
		return err
	case <-d.stopped:
		return rdma.ErrClosed
	}
}

// doUnless is do for an object, whose flag says on the loop whether it is closed.
func (d *Device) doUnless(closed *bool, f func() error) error {
	return d.do(func() error {
		if *closed {
			return rdma.ErrClosed
		}
		return f()
	})
}

// AwaitTurn returns once the loop has come round, and never if it is stuck.
func (d *Device) AwaitTurn() error { return d.do(func() error { return nil }) }

type driver struct {
	step   func(now clock.Instant) (done bool, err error)
	result chan error
}

// Drive calls step on the engine's own loop, between each receive and the transmit that follows, until it
// is done or fails. One thread then does the program's work and the NIC's. A step may post and poll; it
// must not block or call a control verb.
func (d *Device) Drive(ctx context.Context, step func(now clock.Instant) (done bool, err error)) error {
	dr := &driver{step, make(chan error, 1)}
	if err := d.do(func() error { d.drivers = append(d.drivers, dr); return nil }); err != nil {
		return err
	}
	select {
	case err := <-dr.result:
		return err
	case <-d.stopped:
		return rdma.ErrClosed
	case <-ctx.Done():
		_ = d.do(func() error { d.dismiss(dr); return nil }) // a closed device runs no step either
		return context.Cause(ctx)
	}
}

func (d *Device) drive(now clock.Instant) {
	for i := len(d.drivers) - 1; i >= 0; i-- {
		dr := d.drivers[i]
		if done, err := dr.step(now); done || err != nil {
			d.dismiss(dr)
			dr.result <- err
		}
	}
}

func (d *Device) dismiss(dr *driver) {
	d.drivers = slices.DeleteFunc(d.drivers, func(other *driver) bool { return other == dr })
}
