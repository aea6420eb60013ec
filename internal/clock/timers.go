package clock

import "container/heap"

// Timer calls Fire at or after its deadline. The zero value is stopped.
type Timer struct {
	Fire     func(now Instant)
	deadline Instant
	position int // in the heap, from 1
}

// Timers runs many timers for one goroutine. The zero value is empty.
type Timers struct{ heap timerHeap }

// FireBy makes the timer fire no later than the deadline. It never postpones one: an ACK timer moves on
// every ACK, and it is cheaper to fire early once and set it again than to move it each time.
func (ts *Timers) FireBy(t *Timer, deadline Instant) {
	switch {
	case deadline == Never:
	case t.position == 0:
		t.deadline = deadline
		heap.Push(&ts.heap, t)
	case deadline < t.deadline:
		t.deadline = deadline
		heap.Fix(&ts.heap, t.position-1)
	}
}

// Stop cancels the timer.
func (ts *Timers) Stop(t *Timer) {
	if t.position != 0 {
		heap.Remove(&ts.heap, t.position-1)
	}
}

// Next returns the earliest deadline.
func (ts *Timers) Next() Instant {
	if len(ts.heap) == 0 {
		return Never
	}
	return ts.heap[0].deadline
}

// Run fires the timers that are due. Fire may set its timer again, for later than now.
func (ts *Timers) Run(now Instant) {
	for ts.Next() <= now {
		heap.Pop(&ts.heap).(*Timer).Fire(now)
	}
}

type timerHeap []*Timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].deadline < h[j].deadline }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i+1, j+1
}

func (h *timerHeap) Push(t any) {
	*h = append(*h, t.(*Timer))
	t.(*Timer).position = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	t.position = 0
	return t
}
