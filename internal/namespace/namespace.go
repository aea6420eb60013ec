// Package namespace runs goroutines in network namespaces, which belong to threads.
package namespace

import (
	"fmt"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Current returns the calling thread's network namespace, for the caller to close.
func Current() (netns.NsHandle, error) {
	handle, err := netns.Get()
	if err != nil {
		return handle, fmt.Errorf("find the network namespace: %w (mount /proc)", err)
	}
	return handle, nil
}

// Go starts f in a namespace, unless it returns an error. The process's own namespace takes no privilege and no thread.
func Go(home netns.NsHandle, f func()) error {
	process, err := netns.GetFromPid(unix.Getpid())
	if err == nil {
		defer process.Close()
		if process.Equal(home) {
			go f()
			return nil
		}
	}
	entered := make(chan error)
	GoOnOwnThread(func() {
		err := netns.Set(home)
		entered <- err
		if err == nil {
			f()
		}
	})
	if err := <-entered; err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	return nil
}

// GoOnOwnThread starts f on a thread that ends with it, so f may change the thread's namespace. Going
// back is no alternative: the root of a user namespace may not re-enter the namespace it came from.
func GoOnOwnThread(f func()) {
	locked := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			close(locked)
			f()
			return
		}
		// The main thread never ends, and /proc/self shows its namespace. Hold it while another is taken.
		GoOnOwnThread(f)
		runtime.UnlockOSThread()
		close(locked)
	}()
	<-locked
}
