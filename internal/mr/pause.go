package mr

import "unsafe"

// paused stands in for the memory of a paused domain.
type paused struct{}

func (paused) Read([]byte, uint64, Message) ([]byte, error) { return nil, ErrNotReady }
func (paused) Write([]byte, uint64, bool) error             { return ErrNotReady }
func (paused) Flush() error                                 { return nil }

// Rebase puts a backing with the same bytes in the place of each region's mapped memory. Their windows follow.
func (t *Table) Rebase(backings map[*Region]Backing) {
	for _, view := range t.regions {
		if backing := backings[view.parent]; backing != nil && view.span.Backing == nil {
			view.span = Span{Backing: backing, Offset: view.span.address() - view.parent.span.address(), Length: view.span.Length}
		}
	}
	for r, backing := range backings {
		r.span = Span{Backing: backing, Length: r.span.Length}
	}
}

func (s *Span) address() uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(s.Memory)))) }
