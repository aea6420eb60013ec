package receive

import (
	"cmp"
	"fmt"
	"slices"
)

// MaxExtents is how many separate ranges of the region may have arrived at one time.
const MaxExtents = 1024

var errScattered = fmt.Errorf("the sender's WRITEs leave more than %d separate ranges: send them in order", MaxExtents)

type extent struct{ start, end int64 }

// extents is a set of bytes, as sorted ranges that do not touch. The zero value is empty.
type extents []extent

// add leaves the set as it was if it would pass MaxExtents.
func (s *extents) add(start, end int64) error {
	if start == end {
		return nil
	}
	if last := len(*s) - 1; last >= 0 && (*s)[last].end == start {
		(*s)[last].end = end
		return nil
	}
	first, _ := slices.BinarySearchFunc(*s, start, func(e extent, at int64) int { return cmp.Compare(e.end, at) })
	next := first
	for ; next < len(*s) && (*s)[next].start <= end; next++ {
		start, end = min(start, (*s)[next].start), max(end, (*s)[next].end)
	}
	if next == first && len(*s) == MaxExtents {
		return errScattered
	}
	*s = slices.Replace(*s, first, next, extent{start, end})
	return nil
}

func (s extents) firstMissing() int64 {
	if len(s) == 0 || s[0].start > 0 {
		return 0
	}
	return s[0].end
}

func (s extents) bytes() (total int64) {
	for _, e := range s {
		total += e.end - e.start
	}
	return total
}
