package launch

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// deathSignal is what our parent wants sent when it ends. Only the first thread has it, and packages are
// initialised there.
var deathSignal = func() (signal int32) {
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_PDEATHSIG, uintptr(unsafe.Pointer(&signal)), 0) // cannot fail
	return signal
}()

// ignoredAtStart is noted before main asks for signals. Go's runtime keeps no record of the others.
var ignoredAtStart = map[os.Signal]bool{unix.SIGHUP: signal.Ignored(unix.SIGHUP), unix.SIGINT: signal.Ignored(unix.SIGINT)}

// ignoreAsAtStart lets a program inherit what nohup or a shell's & has set.
func ignoreAsAtStart() {
	for s, ignored := range ignoredAtStart {
		if ignored {
			signal.Ignore(s)
		}
	}
}

// Exec replaces this process with a program, and returns only if that fails.
func Exec(program string, arguments []string) error {
	ignoreAsAtStart()
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(deathSignal), 0, 0, 0); err != nil {
		return err
	}
	return syscall.Exec(program, arguments, os.Environ())
}
