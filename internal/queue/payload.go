package queue

import "unsafe"

const (
	// MaxPayload is the largest message that goes through a ring's payloads: 256 bytes, and room for a datagram's GRH.
	MaxPayload = 304
	// maxPayloads bounds what they add to a deep ring.
	maxPayloads = 128
)

// Payload is a small message that a program copies from or to its own buffer, so that the engine needs no system call
// to reach it. A ring's payloads follow its entries. An entry has the one at its own index, and only while the ring
// holds no more entries than it has payloads.
type Payload struct {
	Address uint64 // where a received message belongs
	Length  uint32 // of a received message
	_       uint32
	Bytes   [MaxPayload]byte
}

const payloadSize = int(unsafe.Sizeof(Payload{}))

// WithPayloads returns the shape with payloads, or without.
func (s Shape) WithPayloads(wanted bool) Shape {
	if wanted {
		s.Payloads = min(s.Depth, maxPayloads)
	}
	return s
}

func (r *ring) payload(index uint32) *Payload { return &r.payloads[index&uint32(len(r.payloads)-1)] }

// Copy returns the program's copy of a request's data, or nil, given the engine's copy of that request.
func (q *SendQueue) Copy(index uint32, request *Send, length uint32) []byte {
	if request.hasPayload == 0 || len(q.payloads) == 0 || length > MaxPayload {
		return nil
	}
	return q.payload(index).Bytes[:length]
}

// HasPayloads reports whether the ring has any.
func (r *ring) HasPayloads() bool { return len(r.payloads) > 0 }

// NextPayload returns that of the completion to be pushed next, or nil if it has none. It is the engine's.
func (q *CompletionQueue) NextPayload() *Payload {
	if q.pushed-q.consumed.Load() >= uint32(len(q.payloads)) {
		return nil
	}
	return q.payload(q.pushed)
}
