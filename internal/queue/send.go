package queue

import "unsafe"

// Op is what a send request does. The values are libibverbs'.
type Op uint8

// The operations.
const (
	OpWrite           Op = 0
	OpWriteImm        Op = 1
	OpSend            Op = 2
	OpSendImm         Op = 3
	OpRead            Op = 4
	OpCompareSwap     Op = 5
	OpFetchAdd        Op = 6
	OpLocalInvalidate Op = 7
	OpBindWindow      Op = 8
	OpSendInvalidate  Op = 9
	OpFlush           Op = 14
	OpAtomicWrite     Op = 15
	OpFastRegister    Op = 32
)

// SendFlags qualify a send request. The values are libibverbs'.
type SendFlags uint8

// The flags.
const (
	Fence     SendFlags = 1 // wait for all earlier READs and atomics
	Signaled  SendFlags = 2 // complete also on success
	Solicited SendFlags = 4 // raise the receiver's solicited event
	Inline    SendFlags = 8 // set by PostInline
)

// Send is a send request without its segments or inline data, which follow it in the ring.
type Send struct {
	ID    uint64
	Op    Op
	Flags SendFlags
	count uint16 // segments, or inline bytes
	// Immediate goes on the wire big-endian. It is also the key to invalidate, the key that a bind or a
	// fast registration gives, and a FLUSH's FETH.
	Immediate uint32
	// RemoteAddr is also the address at which a fast registration places its segment.
	RemoteAddr uint64
	// RKey is also the present key of the window to bind, or of the region to register.
	RKey uint32
	// Access holds the rights that a bind or a fast registration grants.
	Access uint32
	// SwapOrAdd is also an ATOMIC WRITE's value, in host order, and a FLUSH's length.
	SwapOrAdd uint64
	Compare   uint64
	// AddressHandle, RemoteQPN and QKey name a UD request's destination.
	AddressHandle uint32
	RemoteQPN     uint32
	QKey          uint32
	hasPayload    uint32
}

const sendSize = int(unsafe.Sizeof(Send{}))

// SendQueue carries send requests to the engine. An entry stays in it until its request completes.
type SendQueue struct{ ring }

// SendShape is that of a queue of at least the given depth, within the package's limits.
func SendShape(depth, segments, inline int) Shape {
	return shapeOf(depth, sendSize+max(segments, (inline+segmentSize-1)/segmentSize, 1)*segmentSize)
}

// SendQueueAt returns one side's view of a queue.
func SendQueueAt(p Place) *SendQueue { return &SendQueue{ringAt(p)} }

// Post adds a request whose data is in registered memory.
func (q *SendQueue) Post(request *Send, segments []Segment) error {
	entry, index := q.vacancy()
	switch {
	case len(segments) > min(MaxSegments, (q.stride-sendSize)/segmentSize):
		return ErrSegments
	case entry == nil:
		return ErrFull
	}
	room := segmentsIn(entry[sendSize:])
	for i, segment := range segments { //nolint:staticcheck // for the usual single segment, copy's call costs more
		room[i] = segment
	}
	q.publish(entry, index, request, request.Flags&^Inline, len(segments))
	return nil
}

// PostInline adds a request and copies its data, so that the caller may reuse it at once.
func (q *SendQueue) PostInline(request *Send, data []byte) error {
	entry, index := q.vacancy()
	switch {
	case len(data) > q.stride-sendSize:
		return ErrInline
	case entry == nil:
		return ErrFull
	}
	copy(entry[sendSize:], data)
	q.publish(entry, index, request, request.Flags|Inline, len(data))
	return nil
}

func (q *SendQueue) publish(entry []byte, index uint32, request *Send, flags SendFlags, count int) {
	posted := (*Send)(unsafe.Pointer(&entry[0]))
	*posted = *request
	posted.Flags, posted.count = flags, uint16(count)
	q.produced.Store(index + 1)
}

// State returns the queue pair's state, as the engine last published it.
func (q *SendQueue) State() State { return State(q.signal.Load()) }

// SetState publishes the queue pair's state. It is the engine's.
func (q *SendQueue) SetState(s State) { q.signal.Store(uint32(s)) }

// Posted returns the index after the newest request, given the engine's oldest.
func (q *SendQueue) Posted(oldest uint32) uint32 {
	return oldest + min(q.produced.Load()-oldest, q.mask+1)
}

// Request returns the request at an index. The engine copies it before it trusts any field.
func (q *SendQueue) Request(index uint32) *Send { return (*Send)(unsafe.Pointer(&q.entry(index)[0])) }

// Segments returns the segments of the request at an index, given the engine's copy of that request.
func (q *SendQueue) Segments(index uint32, request *Send) []Segment {
	segments := segmentsIn(q.entry(index)[sendSize:])
	return segments[:min(int(request.count), len(segments), MaxSegments)]
}

// InlineData is Segments for an inline request.
func (q *SendQueue) InlineData(index uint32, request *Send) []byte {
	data := q.entry(index)[sendSize:]
	return data[:min(int(request.count), len(data))]
}

// Release gives the entries before an index back to the producer.
func (q *SendQueue) Release(index uint32) { q.consumed.Store(index) }
