package launch

import (
	"os"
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

// Exec replaces this process with a program, and returns only if that fails.
func Exec(program string, arguments []string) error {
	runtime.LockOSThread()
	atStart.restore()
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(deathSignal), 0, 0, 0); err != nil {
		return err
	}
	return syscall.Exec(program, arguments, os.Environ())
}
