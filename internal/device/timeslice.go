package device

import (
	"time"
	_ "unsafe" // for go:linkname
)

// renewSliceEvery is well within the 10 ms after which Go preempts a goroutine.
const renewSliceEvery = 4 * time.Millisecond

// renewSlice starts a new time slice on the same thread. Preemption, like runtime.Gosched, wakes another thread, which
// often takes the loop over on some other core: with cold caches, and perhaps beside the program that it serves.
// The runtime keeps this function for outside use (go.dev/issue/67401).
//
//go:linkname renewSlice runtime.goyield
func renewSlice()
