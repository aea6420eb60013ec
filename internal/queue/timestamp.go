package queue

import "unsafe"

// Timestamp is when a request completed, in nanoseconds. It follows each Completion in a queue that asks for it.
type Timestamp struct {
	Monotonic uint64 // CLOCK_MONOTONIC, which is the device's clock
	WallClock uint64
}

const completionSize = int(unsafe.Sizeof(Completion{}))

// WithTimestamps returns a completion queue's shape with timestamps, or without.
func (s Shape) WithTimestamps(wanted bool) Shape {
	if wanted {
		s.Stride = completionSize + int(unsafe.Sizeof(Timestamp{}))
	}
	return s
}

// HasTimestamps reports whether the queue's entries have room for one.
func (q *CompletionQueue) HasTimestamps() bool { return q.stride > completionSize }

func (q *CompletionQueue) timestamp(index uint32) *Timestamp {
	return (*Timestamp)(unsafe.Pointer(&q.entry(index)[completionSize]))
}

// PushAt is Push for a queue with timestamps.
func (q *CompletionQueue) PushAt(c *Completion, t Timestamp) bool {
	if q.pushed-q.consumed.Load() > q.mask {
		return false
	}
	*q.timestamp(q.pushed) = t
	return q.Push(c)
}
