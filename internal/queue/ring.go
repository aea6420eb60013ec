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

// control heads every ring. The indexes count entries and wrap at 2^32.
type control struct {
	produced atomic.Uint32
	_        [cacheLine - 4]byte
	consumed atomic.Uint32
	_        [cacheLine - 4]byte
	// signal is a send queue's State, or what a completion queue is armed for.
	signal atomic.Uint32
	_      [cacheLine - 4]byte
}

type ring struct {
	*control
	entries []byte
	stride  int
	mask    uint32
}

// newRing rounds the depth up to a power of two.
func newRing(depth, stride int) ring {
	depth = 1 << bits.Len(uint(max(depth, 1)-1))
	const head = int(unsafe.Sizeof(control{}))
	words := make([]uint64, (head+depth*stride)/8)
	memory := unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), len(words)*8)
	return ring{(*control)(unsafe.Pointer(&words[0])), memory[head:], stride, uint32(depth - 1)}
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
