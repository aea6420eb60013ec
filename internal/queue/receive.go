package queue

import "unsafe"

// Receive heads each entry of a receive queue; its segments follow.
type Receive struct {
	id    uint64
	count uint32
	_     uint32
}

const receiveSize = int(unsafe.Sizeof(Receive{}))

// ReceiveQueue carries receive buffers to the engine, for one queue pair or shared by many.
type ReceiveQueue struct {
	ring
	taken uint32 // the engine's
}

// ReceiveShape is that of a queue of at least the given depth, within the package's limits.
func ReceiveShape(depth, segments int) Shape {
	return shapeOf(depth, receiveSize+max(segments, 1)*segmentSize)
}

// ReceiveQueueAt returns one side's view of a queue.
func ReceiveQueueAt(p Place) *ReceiveQueue { return &ReceiveQueue{ring: ringAt(p)} }

// Post adds a buffer.
func (q *ReceiveQueue) Post(id uint64, segments []Segment) error {
	entry, index := q.vacancy()
	switch {
	case len(segments) > (q.stride-receiveSize)/segmentSize:
		return ErrSegments
	case entry == nil:
		return ErrFull
	}
	*(*Receive)(unsafe.Pointer(&entry[0])) = Receive{id: id, count: uint32(len(segments))}
	copy(segmentsIn(entry[receiveSize:]), segments)
	q.produced.Store(index + 1)
	return nil
}

// Take removes the oldest buffer and appends its segments to into. It is the engine's.
func (q *ReceiveQueue) Take(into []Segment) (id uint64, segments []Segment, ok bool) {
	if q.produced.Load() == q.taken {
		return 0, into, false
	}
	entry := q.entry(q.taken)
	head := *(*Receive)(unsafe.Pointer(&entry[0]))
	posted := segmentsIn(entry[receiveSize:])
	into = append(into, posted[:min(head.count, uint32(len(posted)))]...)
	q.taken++
	q.consumed.Store(q.taken)
	return head.id, into, true
}
