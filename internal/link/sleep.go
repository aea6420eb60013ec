package link

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
)

// The states of a link's owner. Only a change from one of the sleeping states costs a system call.
const (
	awake uint32 = iota
	woken
	asleep
	asleepForRoom // asleep, and also waiting for room to send
)

const futexWaitPrivate, futexWakePrivate = 128, 129

// futexSleep returns once state is not expected, or at the deadline. Go's own timers are too coarse.
func futexSleep(state *atomic.Uint32, expected uint32, deadline clock.Instant) {
	var timeout unix.Timespec
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(state)), futexWaitPrivate, uintptr(expected),
		uintptr(unsafe.Pointer(timeoutUntil(deadline, &timeout))), 0, 0)
}

func futexWake(state *atomic.Uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(state)), futexWakePrivate, 1)
}

// timeoutUntil fills and returns timeout, or returns nil for no deadline.
func timeoutUntil(deadline clock.Instant, timeout *unix.Timespec) *unix.Timespec {
	if deadline == clock.Never {
		return nil
	}
	now := clock.Now()
	*timeout = unix.NsecToTimespec(int64(max(deadline, now).Sub(now)))
	return timeout
}
