package device

import (
	"context"
	"errors"
	"net/netip"

	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/route"
)

// Address says where packets go, and how they are marked.
type Address struct {
	Destination netip.Addr
	// Source is one of the interface's addresses. The zero value is the one that the kernel would use.
	Source netip.Addr
	nic.Marks
}

// Resolve finds the way to an address, which may mean waiting a few seconds for the neighbour.
func (d *Device) Resolve(ctx context.Context, address Address) (route.Hop, error) {
	if !address.Destination.IsValid() {
		return route.Hop{}, errors.New("the address has no destination")
	}
	return d.routes.Resolve(ctx, address.Source, address.Destination)
}

// AddressHandle is a destination for UD requests.
type AddressHandle struct {
	// Number goes into a send request's AddressHandle.
	Number uint32

	pd     *Domain
	closed bool
}

// CreateAddressHandle resolves a host or a multicast group.
func (pd *Domain) CreateAddressHandle(ctx context.Context, address Address) (*AddressHandle, error) {
	d := pd.device
	hop, err := d.Resolve(ctx, address)
	if err != nil {
		return nil, err
	}
	h := &AddressHandle{pd: pd}
	return h, pd.do(func() (err error) {
		if h.Number, err = d.nic.AddHandle(d.nic.NewPath(hop, address.Marks, 0, 0), &pd.domain); err == nil {
			pd.domain.Users++
		}
		return err
	})
}

// Close ends the handle. A request that still names it fails.
func (h *AddressHandle) Close() error {
	return h.pd.do(func() error {
		if h.closed {
			return ErrClosed
		}
		h.closed = true
		h.pd.domain.Users--
		h.pd.device.nic.RemoveHandle(h.Number)
		return nil
	})
}
