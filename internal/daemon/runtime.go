package daemon

import "runtime"

// leastThreads lets a session run while the loop spins. With one thread for goroutines, as Go has on one core,
// each control verb would wait 10 ms for the loop to be preempted.
const leastThreads = 2

func tuneRuntime() {
	if runtime.GOMAXPROCS(0) < leastThreads {
		runtime.GOMAXPROCS(leastThreads)
	}
}
