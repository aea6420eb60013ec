package launch

import (
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// needs are the resources that a shared daemon must not be short of, because of the run that happened to start it.
var needs = []struct {
	resource int
	name     string
	enough   uint64
}{
	{unix.RLIMIT_CPU, "CPU seconds", unix.RLIM_INFINITY},
	{unix.RLIMIT_FSIZE, "file size", unix.RLIM_INFINITY},
	{unix.RLIMIT_AS, "address space", unix.RLIM_INFINITY},
	{unix.RLIMIT_DATA, "data size", unix.RLIM_INFINITY},
	{unix.RLIMIT_NOFILE, "open files", 1024},
}

// lastingLimits describes the hard limits that shedLimits would fail to lift.
func lastingLimits() string {
	var lasting []string
	for _, need := range needs {
		var limit unix.Rlimit
		if unix.Getrlimit(need.resource, &limit) != nil || limit.Max >= need.enough {
			continue
		}
		if !trySetLimit(need.resource, &unix.Rlimit{Cur: limit.Cur, Max: need.enough}) {
			lasting = append(lasting, fmt.Sprint(need.name, " ", limit.Max))
		}
		trySetLimit(need.resource, &limit)
	}
	return strings.Join(lasting, ", ")
}

// trySetLimit is unix.Setrlimit, except that Go still restores the first limit on open files for the program.
func trySetLimit(resource int, limit *unix.Rlimit) bool {
	_, _, errno := unix.RawSyscall6(unix.SYS_PRLIMIT64, 0, uintptr(resource), uintptr(unsafe.Pointer(limit)), 0, 0, 0)
	return errno == 0
}

// shedLimits frees the processes that this goroutine starts from the run's limits, priority and CPUs, as far as the
// user may.
func shedLimits() {
	for _, need := range needs {
		var limit unix.Rlimit
		if unix.Getrlimit(need.resource, &limit) != nil {
			continue
		}
		for _, most := range []uint64{limit.Max, max(limit.Max, need.enough)} {
			_ = unix.Setrlimit(need.resource, &unix.Rlimit{Cur: most, Max: most})
		}
	}
	runtime.LockOSThread() // the rest is a thread's
	if now, err := unix.SchedGetAttr(0, 0); err == nil {
		_ = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_NORMAL, Nice: min(now.Nice, 0)}, 0)
	}
	var all unix.CPUSet
	all.Fill()
	_ = unix.SchedSetaffinity(0, &all)
}
