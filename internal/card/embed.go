package card

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/mr"
)

// ErrForeignQueue refuses a queue pair on another device's queues.
var ErrForeignQueue = errors.New("the queue pair's queues belong to another device")

// Embed returns a device of this process as a Device. Closing either closes both.
func Embed(d *device.Device) Device { return embedded{d} }

type embedded struct{ *device.Device }

type mapping struct{ memory []byte }

func (m *mapping) Close() error {
	if m.memory == nil {
		return device.ErrClosed
	}
	defer func() { m.memory = nil }()
	return unix.Munmap(m.memory)
}

func (embedded) Map(size int) (*Memory, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes: %w", size, err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // a hint
	return &Memory{memory, &mapping{memory}}, nil
}

func (e embedded) NewDomain() (Domain, error) { return domain{e.Device.NewDomain()}, nil }

func (e embedded) CreateCQ(depth int) (CQ, error) {
	cq, err := e.Device.CreateCQ(depth)
	if err != nil {
		return nil, err
	}
	return cq, nil
}

type domain struct{ *device.Domain }

func regionOf(r *device.Region, err error) (*Region, error) {
	if err != nil {
		return nil, err
	}
	return &Region{r.Key, r.Addr, r}, nil
}

func (pd domain) Register(memory []byte, access mr.Access) (*Region, error) {
	return regionOf(pd.Domain.Register(memory, access))
}

func (pd domain) RegisterAt(memory []byte, start uint64, access mr.Access) (*Region, error) {
	return regionOf(pd.Domain.RegisterAt(memory, start, access))
}

func (pd domain) RegisterBacking(backing mr.Backing, start, length uint64, access mr.Access) (*Region, error) {
	return regionOf(pd.Domain.RegisterBacking(backing, start, length, access))
}

func (pd domain) Allocate(kind mr.Kind) (*Region, error) { return regionOf(pd.Domain.Allocate(kind)) }

func (pd domain) CreateSRQ(depth, segments int) (SRQ, error) {
	srq, err := pd.Domain.CreateSRQ(depth, segments)
	if err != nil {
		return nil, err
	}
	return srq, nil
}

func (pd domain) CreateAddressHandle(ctx context.Context, address device.Address) (*AddressHandle, error) {
	h, err := pd.Domain.CreateAddressHandle(ctx, address)
	if err != nil {
		return nil, err
	}
	return &AddressHandle{h.Number, h}, nil
}

func (pd domain) CreateQP(c QPConfig) (*QP, error) {
	sendCQ, ours1 := c.SendCQ.(*device.CQ)
	receiveCQ, ours2 := c.ReceiveCQ.(*device.CQ)
	srq, ours3 := c.SRQ.(*device.SRQ)
	if !ours1 && c.SendCQ != nil || !ours2 && c.ReceiveCQ != nil || !ours3 && c.SRQ != nil {
		return nil, ErrForeignQueue
	}
	q, err := pd.Domain.CreateQP(device.QPConfig{
		Transport: c.Transport, Number: c.Number, SendCQ: sendCQ, ReceiveCQ: receiveCQ, SRQ: srq,
		SendDepth: c.SendDepth, ReceiveDepth: c.ReceiveDepth, Segments: c.Segments, Inline: c.Inline,
		SignalAll: c.SignalAll, AdoptMTU: c.AdoptMTU,
	})
	if err != nil {
		return nil, err
	}
	return &QP{&q.Pair, q}, nil
}
