package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"

	"golang.org/x/sys/unix"
)

// quietly runs f with no garbage collection and every thread of the rig on the sender's core, so that the
// rig's own runtime does not stall the daemon. A thread locked to f would not do: Go preempts it every 10 ms
// through another thread, which may have to wait for the daemon's core.
func quietly(f func() error) error {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	var before, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return err
	}
	one.Set(senderCPU)
	err := setProcessAffinity(&one)
	if err == nil {
		err = f()
	}
	return errors.Join(err, setProcessAffinity(&before))
}

func setProcessAffinity(set *unix.CPUSet) error {
	threads, err := os.ReadDir("/proc/self/task")
	if err != nil {
		return err
	}
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if err := unix.SchedSetaffinity(id, set); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("move the rig's threads: %w", err)
		}
	}
	return nil
}
