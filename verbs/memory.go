package verbs

import (
	"errors"
	"fmt"
	"math"

	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
)

// Access is a set of rights to memory. Reading it locally needs none.
type Access uint32

// The rights. RemoteWrite and RemoteAtomic need LocalWrite too.
const (
	LocalWrite   = Access(mr.LocalWrite)
	RemoteWrite  = Access(mr.RemoteWrite)
	RemoteRead   = Access(mr.RemoteRead)
	RemoteAtomic = Access(mr.RemoteAtomic)
	WindowBind   = Access(mr.WindowBind)
)

// Domain is a protection domain: a key works only on the queue pairs of its own.
type Domain struct {
	device *Device
	domain rdma.Domain
}

// NewDomain makes a protection domain.
func (d *Device) NewDomain() (*Domain, error) {
	pd, err := d.card.NewDomain()
	if err != nil {
		return nil, err
	}
	return &Domain{d, pd}, nil
}

// Close ends a domain in which nothing is left.
func (pd *Domain) Close() error { return pd.domain.Close() }

// Region is memory that the device may use.
type Region struct {
	// Bytes is the memory. The race detector does not see the device's accesses to it.
	Bytes []byte

	region *rdma.Region
	mapped *rdma.Memory // if the region owns its memory
}

// Alloc makes a region of zeroed memory, shared with the device, which reaches it at one copy.
func (pd *Domain) Alloc(size int, access Access) (*Region, error) {
	mapped, err := pd.device.card.Map(size)
	if err != nil {
		return nil, err
	}
	r, err := pd.Register(mapped.Bytes, access)
	if err != nil {
		return nil, errors.Join(err, mapped.Close())
	}
	r.mapped = mapped
	return r, nil
}

// Register makes a region of any memory. A daemon needs a system call to reach it, so [Domain.Alloc] is faster.
func (pd *Domain) Register(memory []byte, access Access) (*Region, error) {
	region, err := pd.domain.Register(memory, mr.Access(access))
	if err != nil {
		return nil, err
	}
	return &Region{Bytes: memory, region: region}, nil
}

// Segment is a range of a region, for a request of our own.
type Segment struct {
	Addr   uint64
	Length uint32
	Key    uint32
}

// Segment names length bytes from an offset. Like a slice expression, it panics outside the region.
func (r *Region) Segment(offset, length int) Segment {
	if offset < 0 || length < 0 || length > len(r.Bytes)-offset || uint64(length) > math.MaxUint32 {
		panic(fmt.Sprintf("verbs: a segment of %d bytes at %d in a region of %d", length, offset, len(r.Bytes)))
	}
	return Segment(r.region.Segment(offset, length))
}

// Remote is a place in a peer's memory, as that peer has told it.
type Remote struct {
	Addr uint64
	Key  uint32
}

// Remote returns what a peer needs to reach the region from an offset.
func (r *Region) Remote(offset int) Remote {
	return Remote{r.region.Addr + uint64(offset), r.region.Key}
}

// Close takes the memory from the device. Memory from [Domain.Alloc] is unmapped, and must not be touched again.
func (r *Region) Close() error {
	err := r.region.Close()
	if errors.Is(err, mr.ErrHasWindows) {
		return fmt.Errorf("a window is bound to the region: %w", ErrInUse)
	}
	if r.mapped == nil || err != nil && !errors.Is(err, ErrClosed) {
		return err
	}
	if unmapped := r.mapped.Close(); err == nil {
		return unmapped
	}
	return err
}

// Window lends part of a region to one queue pair's peer, under a key of its own. See [QP.PostBind].
type Window struct {
	window *rdma.Region
	key    uint32
}

// NewWindow makes a window that is not bound. It is libibverbs' type 2.
func (pd *Domain) NewWindow() (*Window, error) {
	window, err := pd.domain.Allocate(mr.Window2)
	if err != nil {
		return nil, err
	}
	return &Window{window, window.Key}, nil
}

// Close ends the window and its binding.
func (w *Window) Close() error { return w.window.Close() }
