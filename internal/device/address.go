package device

import (
	"context"
	"errors"

	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// Resolve finds the way to an address, which may mean waiting a few seconds for the neighbour.
func (d *Device) Resolve(ctx context.Context, address rdma.Address) (route.Hop, error) {
	if !address.Destination.IsValid() {
		return route.Hop{}, errors.New("the address has no destination")
	}
	return d.routes.Resolve(ctx, address.Source, address.Destination)
}

type addressHandle struct {
	pd     *Domain
	number uint32
	slot   int
	closed bool
}

// CreateAddressHandle resolves a host or a multicast group.
func (pd *Domain) CreateAddressHandle(ctx context.Context, address rdma.Address) (*rdma.AddressHandle, error) {
	d := pd.device
	hop, err := d.Resolve(ctx, address)
	if err != nil {
		return nil, err
	}
	h := &addressHandle{pd: pd}
	err = pd.do(func() (err error) {
		path := d.nic.NewPath(hop, address.Marks, 0, 0)
		h.number, err = d.nic.AddHandle(path, &pd.domain)
		if err == nil {
			h.slot = d.handles.Add(path)
			pd.domain.Users++
		}
		return err
	})
	return &rdma.AddressHandle{Number: h.number, Closer: h}, err
}

// Close ends the handle. A request that still names it fails.
func (h *addressHandle) Close() error {
	return h.pd.device.doUnless(&h.closed, func() error {
		h.closed = true
		h.pd.domain.Users--
		h.pd.device.handles.Remove(h.slot)
		h.pd.device.nic.RemoveHandle(h.number)
		return nil
	})
}
