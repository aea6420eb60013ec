// Package mr decides who may touch which memory: protection domains, regions, windows and their keys.
// The engine's loop owns everything in it.
package mr

// Access is a set of rights. The values are libibverbs'. Local reading is always allowed.
type Access uint32

// The rights.
const (
	LocalRead    Access = 0
	LocalWrite   Access = 1
	RemoteWrite  Access = 2
	RemoteRead   Access = 4
	RemoteAtomic Access = 8
	WindowBind   Access = 16
	ZeroBased    Access = 32 // addresses count from the start of the range
	RemoteFlush  Access = 256

	// Remote is every right that a peer can use.
	Remote = RemoteWrite | RemoteRead | RemoteAtomic | RemoteFlush

	remoteChanges = RemoteWrite | RemoteAtomic
	known         = Remote | LocalWrite | WindowBind | ZeroBased
)

// Key names a region, locally and remotely: a random 24-bit index, then an 8-bit tag that changes with
// each bind or fast registration.
type Key = uint32

// NextKey returns the key with its tag advanced.
func NextKey(k Key) Key { return k&^0xFF | (k+1)&0xFF }

// Domain is a protection domain: a key works only on queue pairs of its own domain.
type Domain struct {
	// Users counts what must be released before the domain is.
	Users int
	// Paused makes every access to its regions fail with ErrNotReady.
	Paused bool
}

// Kind is how a region comes by its range.
type Kind uint8

// The kinds. All but Registered start without a range, and are bound to part of a registered region.
const (
	Registered Kind = iota
	Fast            // filled by a fast registration, emptied by invalidation
	Window1         // a remote-only view that any queue pair of the domain serves; rebound at will
	Window2         // a remote-only view that the binding queue pair serves, until invalidated
)

// Region is a range of memory under a key.
type Region struct {
	key    Key
	access Access
	domain *Domain
	start  uint64
	span   Span
	valid  bool
	kind   Kind
	qp     uint32 // the queue pair that a Window2 is bound to

	parent   *Region
	bindings int
}

// Key returns the region's present key.
func (r *Region) Key() Key { return r.key }

// Start returns the address of the region's first byte.
func (r *Region) Start() uint64 { return r.start }

// slice is written so that no sum can wrap.
func (r *Region) slice(addr, length uint64, into *Span) bool {
	offset := addr - r.start
	if addr < r.start || offset > r.span.Length || length > r.span.Length-offset {
		return false
	}
	into.Length, into.Backing = length, r.span.Backing
	if r.span.Backing == nil {
		into.Memory = r.span.Memory[offset : offset+length]
	} else {
		into.Memory, into.Offset = nil, r.span.Offset+offset
	}
	return true
}

func (r *Region) unbind() {
	if r.parent != nil {
		r.parent.bindings--
	}
	r.parent, r.span, r.valid = nil, Span{}, false
}
