package protocol

// MaxExtents is the most pieces that a region of the pool has.
const MaxExtents = 32

// Extent is whole pages of the pool: the sealed memfd to which a client has moved its registered pages.
type Extent struct{ Offset, Length uint64 }

// RegisterPooled asks for a region of the caller's memory, whose pages are the first Count extents, side by side.
type RegisterPooled struct {
	Region  Register
	Count   uint64
	Extents [MaxExtents]Extent
}

// The values for CallSetMemoryState, which a client uses around fork.
const (
	MemoryRunning  = 0
	MemoryPaused   = 1 // the engine touches none of the session's regions
	MemoryUnshared = 2 // as MemoryRunning, but the regions that were in the pool take the slower way
)
