package mr

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
)

// MaxRegions bounds the regions and windows of a device. It leaves 63 of 64 key indexes unused.
const MaxRegions = 1 << 18

// Sentinels, because a bad packet must not allocate.
var (
	ErrKey        = errors.New("no region has this key in the protection domain")
	ErrBounds     = errors.New("the range is outside the region")
	ErrRights     = errors.New("the region lacks the access right")
	ErrKind       = errors.New("the key's region or window does not allow this in its present state")
	ErrHasWindows = errors.New("a window or fast region still uses the region: invalidate it first")
)

// Table holds a device's regions by key.
type Table struct {
	Loans Loans

	regions map[uint32]*Region // by key index
	recent  [256]*Region       // spares the packet path the map
	random  *rand.Rand
	writes
}

// NewTable makes a table that draws its keys from random.
func NewTable(random *rand.Rand) *Table {
	return &Table{regions: map[uint32]*Region{}, random: random, writes: writes{lost: map[uint32]error{}, landing: map[uint32]*Landing{}}}
}

// Len returns the number of regions and windows.
func (t *Table) Len() int { return len(t.regions) }

// Register gives a span a key, and the addresses from start on.
func (t *Table) Register(domain *Domain, span Span, start uint64, access Access) (*Region, error) {
	if access&ZeroBased != 0 {
		start = 0
	}
	switch {
	case access&^known != 0:
		return nil, fmt.Errorf("access bits %#x are not supported", uint32(access&^known))
	case access&remoteChanges != 0 && access&LocalWrite == 0:
		return nil, errors.New("remote write and atomic rights need the local write right too")
	case wraps(start, span.Length):
		return nil, fmt.Errorf("%d bytes from address %#x pass the end of the address space", span.Length, start)
	}
	if span.Backing != nil && !reflect.ValueOf(span.Backing).Comparable() {
		span.Backing = &struct{ Backing }{span.Backing} // writes tells backings apart with ==
	}
	return t.add(&Region{domain: domain, span: span, start: start, access: access, valid: true})
}

func wraps(start, length uint64) bool { return length > 0 && start+length-1 < start }

// Allocate makes a fast region or a window, which has no range yet.
func (t *Table) Allocate(domain *Domain, kind Kind) (*Region, error) {
	if kind == Registered || kind > Window2 {
		return nil, ErrKind
	}
	return t.add(&Region{domain: domain, kind: kind})
}

func (t *Table) add(r *Region) (*Region, error) {
	if len(t.regions) >= MaxRegions {
		return nil, fmt.Errorf("the device has its limit of %d regions and windows: release some", MaxRegions)
	}
	for r.key>>8 == 0 || t.regions[r.key>>8] != nil {
		r.key = t.random.Uint32()
	}
	t.regions[r.key>>8] = r
	r.domain.Users++
	return r, nil
}

// Release ends a region. No later packet touches its memory.
func (t *Table) Release(r *Region) error {
	switch {
	case t.regions[r.key>>8] != r:
		return ErrKey
	case r.bindings > 0:
		return ErrHasWindows
	}
	t.Flush()
	r.unbind()
	r.domain.Users--
	delete(t.regions, r.key>>8)
	t.recent[uint8(r.key>>8)] = nil
	return nil
}

// Reregister ends a registered region, and gives its key to another.
func (t *Table) Reregister(old, successor *Region) error {
	if old == successor || old.kind != Registered || successor.kind != Registered || t.regions[successor.key>>8] != successor {
		return ErrKind
	}
	if err := t.Release(old); err != nil {
		return err
	}
	delete(t.regions, successor.key>>8)
	t.recent[uint8(successor.key>>8)] = nil
	successor.key, t.regions[old.key>>8] = old.key, successor
	return nil
}

func (t *Table) find(domain *Domain, key Key) *Region {
	r := t.recent[uint8(key>>8)]
	if r == nil || r.key != key {
		if r = t.regions[key>>8]; r == nil || r.key != key {
			return nil
		}
		t.recent[uint8(key>>8)] = r
	}
	if r.domain != domain {
		return nil
	}
	return r
}

// User is the queue pair on whose behalf a key is used.
type User struct {
	Domain *Domain
	QPN    uint32
}

// Range returns the addresses that a key covers, if it is valid in the user's domain.
func (t *Table) Range(user User, key Key) (start, length uint64, found bool) {
	r := t.find(user.Domain, key)
	if r == nil || !r.valid {
		return 0, 0, false
	}
	return r.start, r.span.Length, true
}

// Resolve checks a key, the rights and the bounds, and gives the span.
func (t *Table) Resolve(user User, key Key, addr, length uint64, need Access, into *Span) error {
	r := t.find(user.Domain, key)
	switch {
	case r == nil || !r.valid,
		r.kind >= Window1 && need&Remote == 0,
		r.kind == Window2 && r.qp != user.QPN:
		return ErrKey
	case r.access&need != need:
		return ErrRights
	case !r.slice(addr, length, into):
		return ErrBounds
	case r.domain.Paused:
		into.Memory, into.Backing = nil, paused{}
	}
	return nil
}
