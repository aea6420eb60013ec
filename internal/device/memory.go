package device

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
)

// Domain is a protection domain: its keys work only on its queue pairs.
type Domain struct {
	device *Device
	tenant *Tenant
	domain mr.Domain
	closed bool
}

// NewDomain makes a protection domain.
func (d *Device) NewDomain() (rdma.Domain, error) { return d.own.NewDomain(), nil }

// NewDomain makes a protection domain.
func (t *Tenant) NewDomain() *Domain { return &Domain{device: t.device, tenant: t} }

// Close ends a domain that has nothing left in it.
func (pd *Domain) Close() error {
	return pd.do(func() error {
		if pd.domain.Users > 0 {
			return rdma.ErrInUse
		}
		pd.closed = true
		return nil
	})
}

func (pd *Domain) do(f func() error) error { return pd.device.doUnless(&pd.closed, f) }

type mapping struct{ memory []byte }

// Map returns zeroed memory outside Go's heap, in huge pages where the kernel has them.
func (*Device) Map(size int) (*rdma.Memory, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes: %w", size, err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // a hint
	return &rdma.Memory{Bytes: memory, Closer: &mapping{memory}}, nil
}

func (m *mapping) Close() error {
	if m.memory == nil {
		return rdma.ErrClosed
	}
	defer func() { m.memory = nil }()
	return unix.Munmap(m.memory)
}

type region struct {
	device *Device
	*mr.Region
}

// Register registers memory at its own addresses, or from zero with mr.ZeroBased.
func (pd *Domain) Register(memory []byte, access mr.Access) (*rdma.Region, error) {
	return pd.RegisterAt(memory, uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory)))), access)
}

// RegisterAt registers memory at the addresses from start on.
func (pd *Domain) RegisterAt(memory []byte, start uint64, access mr.Access) (*rdma.Region, error) {
	return pd.add(func(t *mr.Table) (*mr.Region, error) {
		return t.Register(&pd.domain, mr.SpanOf(memory), start, access)
	})
}

// RegisterBacking registers a backing's first length bytes at the addresses from start on.
func (pd *Domain) RegisterBacking(backing mr.Backing, start, length uint64, access mr.Access) (*rdma.Region, error) {
	return pd.add(func(t *mr.Table) (*mr.Region, error) {
		return t.Register(&pd.domain, mr.Span{Backing: backing, Length: length}, start, access)
	})
}

// Allocate makes a fast region or a window, which a send request then gives its range.
func (pd *Domain) Allocate(kind mr.Kind) (*rdma.Region, error) {
	return pd.add(func(t *mr.Table) (*mr.Region, error) { return t.Allocate(&pd.domain, kind) })
}

func (pd *Domain) add(create func(*mr.Table) (*mr.Region, error)) (made *rdma.Region, err error) {
	err = pd.do(func() error {
		r, err := create(pd.device.nic.Engine.Keys)
		if err == nil {
			made = &rdma.Region{Key: r.Key(), Addr: r.Start(), Closer: region{pd.device, r}}
		}
		return err
	})
	return made, err
}

// Reregister closes one of the device's regions, and gives its key to another.
func (d *Device) Reregister(old, successor *rdma.Region) error {
	from, to := old.Closer.(region), successor.Closer.(region)
	return d.do(func() error {
		err := d.nic.Engine.Keys.Reregister(from.Region, to.Region)
		successor.Key = to.Key()
		return err
	})
}

// Close deregisters the region. Once it returns, the engine touches its memory or backing no more.
func (r region) Close() error {
	return r.device.do(func() error { return r.device.nic.Engine.Keys.Release(r.Region) })
}
