package queue

import "unsafe"

// Kind is what completed. The values are libibverbs'.
type Kind uint8

// The kinds.
const (
	KindSend            Kind = 0
	KindWrite           Kind = 1
	KindRead            Kind = 2
	KindCompareSwap     Kind = 3
	KindFetchAdd        Kind = 4
	KindBindWindow      Kind = 5
	KindLocalInvalidate Kind = 6
	KindFlush           Kind = 8
	KindAtomicWrite     Kind = 9
	KindFastRegister    Kind = 32
	KindReceive         Kind = 128
	KindReceiveWriteImm Kind = 129
)

// CompletionFlags say what came with a message. The values are libibverbs'.
type CompletionFlags uint8

// The flags.
const (
	WithGRH        CompletionFlags = 1 // the buffer starts with the 40-byte network header area
	WithImmediate  CompletionFlags = 2
	WithInvalidate CompletionFlags = 8 // Immediate holds the invalidated key
)

// Completion reports the end of one request.
type Completion struct {
	ID        uint64
	Status    Status
	Kind      Kind
	Flags     CompletionFlags
	OverIPv6  bool // UD only
	Length    uint32
	Immediate uint32
	QPN       uint32
	SourceQPN uint32 // UD only
	// HasPayload is not zero while the message is in the ring's payloads, and not yet in its buffer.
	HasPayload uint32
}

// Interest is what an armed completion queue raises its one event for.
type Interest uint32

// The interests, from the narrowest.
const (
	Disarmed      Interest = iota
	NextSolicited          // a solicited message or a failure
	NextCompletion
)

// CompletionQueue carries completions from the engine.
type CompletionQueue struct {
	ring
	pushed uint32 // the engine's
}

// CompletionShape is that of a queue of at least the given depth, within the package's limits.
func CompletionShape(depth int) Shape { return shapeOf(depth, int(unsafe.Sizeof(Completion{}))) }

// CompletionQueueAt returns one side's view of a queue.
func CompletionQueueAt(p Place) *CompletionQueue { return &CompletionQueue{ring: ringAt(p)} }

func (q *CompletionQueue) at(index uint32) *Completion {
	return (*Completion)(unsafe.Pointer(&q.entry(index)[0]))
}

// Poll moves the oldest completions to into, and returns how many.
func (q *CompletionQueue) Poll(into []Completion) int {
	consumed := q.consumed.Load()
	n := min(int(q.produced.Load()-consumed), len(into))
	if n == 0 {
		return 0
	}
	for i := range n {
		into[i] = *q.at(consumed + uint32(i))
	}
	q.consumed.Store(consumed + uint32(n))
	return n
}

// Arm asks for one event. It never narrows what the queue is armed for. Poll once more afterwards:
// earlier completions raise nothing.
func (q *CompletionQueue) Arm(interest Interest) {
	if uint32(interest) > q.signal.Load() {
		q.signal.Store(uint32(interest))
	}
}

// Push adds a completion and reports whether there was room. It is the engine's.
func (q *CompletionQueue) Push(c *Completion) bool {
	if q.pushed-q.consumed.Load() > q.mask {
		return false
	}
	*q.at(q.pushed) = *c
	q.pushed++
	q.produced.Store(q.pushed)
	return true
}

// Armed returns what the consumer waits for.
func (q *CompletionQueue) Armed() Interest { return Interest(q.signal.Load()) }

// Disarm uses up the consumer's request for an event. It is the engine's.
func (q *CompletionQueue) Disarm() { q.signal.Store(uint32(Disarmed)) }

// CopyTo gives a new queue the same completions, unless there are more than most. It is the engine's,
// and nobody may poll meanwhile.
func (q *CompletionQueue) CopyTo(other *CompletionQueue, most int) bool {
	held := q.Len()
	if held > most {
		return false
	}
	for i := held; i > 0; i-- {
		index := q.pushed - uint32(i)
		if payload := other.NextPayload(); payload != nil && q.HasPayloads() {
			*payload = *q.payload(index)
		}
		if q.HasTimestamps() {
			other.PushAt(q.at(index), *q.timestamp(index))
		} else {
			other.Push(q.at(index))
		}
	}
	other.Arm(q.Armed())
	return true
}
