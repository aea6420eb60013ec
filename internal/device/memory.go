package device

import (
	"unsafe"

	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

// Domain is a protection domain: its keys work only on its queue pairs.
type Domain struct {
	device *Device
	tenant *Tenant
	domain mr.Domain
	closed bool
}

// NewDomain makes a protection domain.
func (d *Device) NewDomain() *Domain { return d.own.NewDomain() }

// NewDomain makes a protection domain.
func (t *Tenant) NewDomain() *Domain { return &Domain{device: t.device, tenant: t} }

// Close ends a domain that has nothing left in it.
func (pd *Domain) Close() error {
	return pd.do(func() error {
		if pd.domain.Users > 0 {
			return ErrInUse
		}
		pd.closed = true
		return nil
	})
}

func (pd *Domain) do(f func() error) error {
	return pd.device.do(func() error {
		if pd.closed {
			return ErrClosed
		}
		return f()
	})
}

// Region is registered memory, a fast region or a window.
type Region struct {
	// Key serves as both local and remote key. A bind or a fast registration gives it a new tag, which
	// the program that posts it keeps track of.
	Key mr.Key
	// Addr is the address of the first byte.
	Addr uint64

	device *Device
	region *mr.Region
}

// Register registers memory at its own addresses, or from zero with mr.ZeroBased.
func (pd *Domain) Register(memory []byte, access mr.Access) (*Region, error) {
	return pd.RegisterAt(memory, uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory)))), access)
}

// RegisterAt registers memory at the addresses from start on.
func (pd *Domain) RegisterAt(memory []byte, start uint64, access mr.Access) (*Region, error) {
	return pd.add(func(t *mr.Table) (*mr.Region, error) {
		return t.Register(&pd.domain, mr.SpanOf(memory), start, access)
	})
}

// RegisterBacking registers a backing's first length bytes at the addresses from start on.
func (pd *Domain) RegisterBacking(backing mr.Backing, start, length uint64, access mr.Access) (*Region, error) {
	return pd.add(func(t *mr.Table) (*mr.Region, error) {
		return t.Register(&pd.domain, mr.Span{Backing: backing, Length: length}, start, access)
	})
}

// Allocate makes a fast region or a window, which a send request then gives its range.
func (pd *Domain) Allocate(kind mr.Kind) (*Region, error) {
	return pd.add(func(t *mr.Table) (*mr.Region, error) { return t.Allocate(&pd.domain, kind) })
}

func (pd *Domain) add(create func(*mr.Table) (*mr.Region, error)) (*Region, error) {
	r := &Region{device: pd.device}
	err := pd.do(func() (err error) {
		if r.region, err = create(pd.device.nic.Engine.Keys); err == nil {
			r.Key, r.Addr = r.region.Key(), r.region.Start()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Segment names a range of the region for a request.
func (r *Region) Segment(offset, length int) queue.Segment {
	return queue.Segment{Addr: r.Addr + uint64(offset), Length: uint32(length), Key: r.Key}
}

// Supersede closes another region and takes its key.
func (r *Region) Supersede(old *Region) error {
	return r.device.do(func() error {
		err := r.device.nic.Engine.Keys.Reregister(old.region, r.region)
		r.Key = r.region.Key()
		return err
	})
}

// Close deregisters the region. Once it returns, the engine touches its memory or backing no more.
func (r *Region) Close() error {
	return r.device.do(func() error { return r.device.nic.Engine.Keys.Release(r.region) })
}
