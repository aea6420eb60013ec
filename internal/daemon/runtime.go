package daemon

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// leastThreads lets a session run while the loop spins. With one thread for goroutines, as Go has on one core,
// each control verb would wait 10 ms for the loop to be preempted.
const leastThreads = 2

func tuneRuntime() {
	if runtime.GOMAXPROCS(0) < leastThreads {
		runtime.GOMAXPROCS(leastThreads)
	}
}

// ringBytesWithinLimits shrinks a session's ring memory to suit ulimit -f and -v, since it is a file and is mapped whole.
func ringBytesWithinLimits(wanted int) int {
	const shareOfAddressSpace = 64 // Go's runtime reserves about a gibibyte
	size := uint64(wanted)
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) == nil {
		size = min(size, limit.Cur)
	}
	if unix.Getrlimit(unix.RLIMIT_AS, &limit) == nil {
		size = min(size, limit.Cur/shareOfAddressSpace)
	}
	return max(int(size)&^(os.Getpagesize()-1), os.Getpagesize())
}
