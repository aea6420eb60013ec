package queue

import "unsafe"

// piece heads each entry of a stream; its bytes follow.
type piece struct {
	offset int64
	length uint64
	_      [cacheLine - 16]byte
}

const (
	pieceSize = int(unsafe.Sizeof(piece{}))
	maxPiece  = 4096 // the largest path MTU
)

// StreamShape is every stream's.
var StreamShape = shapeOf(8192, pieceSize+maxPiece)

// Stream carries the payloads of a peer's WRITEs from the engine, each with its offset in the region.
type Stream struct {
	ring
	pushed uint32 // the engine's
}

// StreamAt returns one side's view of a stream.
func StreamAt(p Place) *Stream { return &Stream{ring: ringAt(p)} }

// Push adds one packet's payload. It reports whether there was room, and whether the consumer wants to
// be woken. It is the engine's.
func (s *Stream) Push(payload []byte, offset int64) (ok, wake bool) {
	if s.pushed-s.consumed.Load() > s.mask || len(payload) > maxPiece {
		return false, false
	}
	entry := s.entry(s.pushed)
	head := (*piece)(unsafe.Pointer(&entry[0]))
	head.offset, head.length = offset, uint64(copy(entry[pieceSize:], payload))
	s.pushed++
	s.produced.Store(s.pushed)
	return true, s.signal.Load() != 0 && s.signal.Swap(0) != 0
}

// Peek returns the oldest payload, which stays valid until Pop.
func (s *Stream) Peek() (payload []byte, offset int64, ok bool) {
	consumed := s.consumed.Load()
	if s.produced.Load() == consumed {
		return nil, 0, false
	}
	entry := s.entry(consumed)
	head := (*piece)(unsafe.Pointer(&entry[0]))
	return entry[pieceSize:][:head.length], head.offset, true
}

// Pop gives the oldest entry back.
func (s *Stream) Pop() { s.consumed.Add(1) }

// RequestWakeup asks for a wake-up, and reports whether the consumer may now sleep.
func (s *Stream) RequestWakeup() bool {
	s.signal.Store(1)
	return s.Len() == 0
}
