package link

import (
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// release is a Linux version. It decides only what cannot be probed without sending.
type release [3]int

var kernel = sync.OnceValue(func() release {
	var name unix.Utsname
	_ = unix.Uname(&name) // cannot fail
	return parseRelease(unix.ByteSliceToString(name.Release[:]))
})

func parseRelease(text string) (r release) {
	_, _ = fmt.Sscanf(text, "%d.%d.%d", &r[0], &r[1], &r[2]) // what is missing stays zero
	return r
}

func (r release) atLeast(other release) bool { return slices.Compare(r[:], other[:]) >= 0 }

// sendsTrains reports whether packet sockets know UDP segmentation.
func (r release) sendsTrains() bool { return r.atLeast(release{6, 2}) }

// mergesSafely reports whether UDP GRO looks at IP IDs. A kernel that merges any IDs loses what the ICRC covers.
func (r release) mergesSafely() bool { return r.atLeast(release{6, 8, 10}) }
