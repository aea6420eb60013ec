// Package queue holds the rings between a front end and the engine: send, receive and completion
// queues, and the doorbell. Their memory has no pointers and is laid out for C, so that it can be shared
// between processes. Each ring has one producer and one consumer at a time. The engine keeps its own
// copy of every index that it writes, so garbage in a ring never leads it outside that ring.
package queue

import (
	"errors"
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// The limits on a queue's shape.
const (
	MaxDepth       = 1 << 16 // requests in a send or receive queue
	MaxCompletions = 1 << 22 // entries in a completion queue
	MaxSegments    = 32      // scatter-gather entries in a request
	MaxInline      = 1024    // bytes copied into a send request
)

// Errors from posting.
var (
	ErrFull     = errors.New("the queue is full: poll for completions first, or make it deeper")
	ErrSegments = errors.New("the request has more segments than the queue was made for")
	ErrInline   = errors.New("the request has more inline data than the queue was made for")
)

const cacheLine = 64

// Control heads every ring. The indexes count entries and wrap at 2^32.
type Control struct {
	produced atomic.Uint32
	_        [cacheLine - 4]byte
	consumed atomic.Uint32
	_        [cacheLine - 4]byte
	// signal is a send queue's State, or what a completion queue is armed for.
	signal atomic.Uint32
	_      [cacheLine - 4]byte
}

type ring struct {
	*Control
	entries  []byte
	stride   int
	mask     uint32
	payloads []Payload
}

// Shape is a ring's geometry.
type Shape struct {
	Depth    int // a power of two
	Stride   int // bytes in an entry
	Payloads int // a power of two, or none
}

const controlSize = int(unsafe.Sizeof(Control{}))

func shapeOf(depth, stride int) Shape {
	return Shape{Depth: 1 << bits.Len(uint(max(depth, 1)-1)), Stride: stride}
}

// Size returns the bytes that a ring of this shape takes.
func (s Shape) Size() int { return controlSize + s.Depth*s.Stride + s.Payloads*payloadSize }

// Place is a ring's memory, aligned to 8 bytes and all zero when the ring is new.
type Place struct {
	Shape
	Memory []byte
}

// OnHeap places a ring in this process alone.
func (s Shape) OnHeap() Place {
	words := make([]uint64, s.Size()/8)
	return Place{s, unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), len(words)*8)}
}

func ringAt(p Place) ring {
	end := controlSize + p.Depth*p.Stride
	var payloads []Payload
	if p.Payloads > 0 {
		payloads = unsafe.Slice((*Payload)(unsafe.Pointer(&p.Memory[end:p.Size()][0])), p.Payloads)
	}
	return ring{(*Control)(unsafe.Pointer(&p.Memory[0])), p.Memory[controlSize:end], p.Stride, uint32(p.Depth - 1), payloads}
}

// Place returns where the ring is.
func (r *ring) Place() Place {
	shape := Shape{r.Depth(), r.stride, len(r.payloads)}
	return Place{shape, unsafe.Slice((*byte)(unsafe.Pointer(r.Control)), shape.Size())}
}

// Depth returns how many entries the queue holds.
func (r *ring) Depth() int { return int(r.mask) + 1 }

// Len returns how many entries are in the queue.
func (r *ring) Len() int {
	consumed := r.consumed.Load()
	return int(min(r.produced.Load()-consumed, r.mask+1))
}

func (r *ring) entry(index uint32) []byte {
	return r.entries[int(index&r.mask)*r.stride:][:r.stride]
}

// vacancy returns the entry that the producer fills next, or nil if the ring is full.
func (r *ring) vacancy() (entry []byte, index uint32) {
	index = r.produced.Load()
	if index-r.consumed.Load() > r.mask {
		return nil, 0
	}
	return r.entry(index), index
}

// Segment is a range of registered memory.
type Segment struct {
	Addr   uint64
	Length uint32
	Key    uint32
}

const segmentSize = int(unsafe.Sizeof(Segment{}))

func segmentsIn(b []byte) []Segment {
	return unsafe.Slice((*Segment)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/segmentSize)
}
