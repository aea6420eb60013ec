package blocking

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

// ways run a loop to its end.
var ways = map[string]func(c *Caller, loop func()){
	"carried": func(c *Caller, loop func()) {
		done := make(chan struct{})
		c.Run(func() { defer close(done); loop() })
		<-done
	},
	"handed over": func(_ *Caller, loop func()) { loop() },
}

func TestTheLoopGoesOnWithoutAStuckCall(t *testing.T) {
	for name, run := range ways {
		synctest.Test(t, func(t *testing.T) {
			var c Caller
			run(&c, func() {
				for _, pause := range []time.Duration{0, tick / 2, tick * idleTicks, time.Second} {
					time.Sleep(pause)
					ran, release, late := false, make(chan struct{}), make(chan struct{})
					if !c.Try(func() { time.Sleep(tick); ran = true }, nil) || !ran {
						t.Errorf("%s: a short call was not awaited", name)
					}
					start := time.Now()
					if c.Try(func() { <-release }, func() { close(late) }) || time.Since(start) > Patience {
						t.Errorf("%s: a stuck call ended, or held the loop for %v", name, time.Since(start))
					}
					close(release)
					<-late
				}
			})
			time.Sleep(time.Second) // the watchdog must end, or synctest fails
		})
	}
}

func TestALoopCanBeStartedFromALockedThread(*testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var c Caller
	ran := make(chan struct{})
	ways["carried"](&c, func() { c.Try(func() { close(ran) }, func() {}) })
	<-ran
}

func BenchmarkTry(b *testing.B) {
	call := func() { unix.Getppid() }
	measure := func(name string, run func(*Caller, func())) {
		b.Run(name, func(b *testing.B) {
			var c Caller
			run(&c, func() {
				for range b.N {
					c.Try(call, func() {})
				}
			})
		})
	}
	for name, run := range ways {
		measure(name, run)
	}
	measure("pinned", func(_ *Caller, loop func()) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		loop()
	})
}
