package launch

import (
	"os/signal"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	lastSignal = 64
	sigsetSize = 8
)

// signalState is what a program inherits of its caller's signals.
type signalState struct {
	ignored, blocked uint64 // the kernel's sets
	complete         bool
}

// atStart is filled in by roced_entry, before Go's runtime installs its handlers and unblocks their signals. The linker
// drops that code unless -E names it. The variable must have no initialiser.
var atStart signalState

// Without roced_entry, there is only what the runtime leaves alone.
func init() {
	for s := unix.Signal(1); s <= lastSignal; s++ {
		if signal.Ignored(s) {
			atStart.ignored |= bit(s)
		}
	}
}

func bit(s unix.Signal) uint64 { return 1 << (s - 1) }

// restore sets the state for a program that this goroutine's locked thread starts. It returns the set that was blocked.
func (state signalState) restore() (blocked uint64) {
	for s := unix.Signal(1); s <= lastSignal; s++ {
		if state.ignored&bit(s) != 0 {
			signal.Ignore(s)
		}
	}
	if state.complete {
		return mask(unix.SIG_SETMASK, state.blocked)
	}
	return mask(unix.SIG_BLOCK, 0)
}

// mask changes this thread's set of blocked signals, and returns the old one.
func mask(how uintptr, set uint64) (old uint64) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGPROCMASK, how, uintptr(unsafe.Pointer(&set)), uintptr(unsafe.Pointer(&old)), sigsetSize, 0, 0) // cannot fail
	return old
}
