package netlab

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// goOnOwnThread starts f on a thread that ends with it, so f may change the thread's namespace. Going
// back is no alternative: the root of a user namespace may not re-enter the namespace it came from.
func goOnOwnThread(f func()) {
	locked := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			close(locked)
			f()
			return
		}
		// The main thread never ends, and /proc/self shows its namespace. Hold it while another is taken.
		goOnOwnThread(f)
		runtime.UnlockOSThread()
		close(locked)
	}()
	<-locked
}
