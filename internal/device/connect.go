package device

import (
	"context"
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// Modify changes the selected attributes and the state together, or nothing.
func (q *queuePair) Modify(ctx context.Context, a rdma.Attributes, mask rdma.Mask) error {
	hop, err := q.resolve(ctx, &a, mask)
	if err != nil {
		return err
	}
	return q.do(func(e *nic.Endpoint) error { return q.modify(e, &a, mask, hop) })
}

// Connect takes a queue pair from RESET or INIT to RTS with the attributes that its transport needs; UD
// needs only the Q_Key. A path MTU of zero is the largest that the route carries.
func (q *queuePair) Connect(ctx context.Context, a rdma.Attributes) error {
	transport := q.config.Transport
	hop, err := q.resolve(ctx, &a, rdma.Required(transport, queue.Init, queue.ReadyToReceive))
	if err != nil {
		return err
	}
	return q.do(func(e *nic.Endpoint) error {
		if a.MTU == 0 {
			a.MTU = q.device.mtuWithin(hop.MTU)
		}
		if e.State() > queue.Init {
			return fmt.Errorf("the queue pair is in %v: move it to RESET before connecting it again", e.State())
		}
		for a.State = queue.Init; a.State <= queue.ReadyToSend; a.State++ {
			if err := q.modify(e, &a, rdma.Required(transport, a.State-1, a.State), hop); err != nil {
				return err
			}
		}
		return nil
	})
}

func (q *queuePair) resolve(ctx context.Context, a *rdma.Attributes, mask rdma.Mask) (route.Hop, error) {
	if mask&rdma.SetAddress == 0 {
		return route.Hop{}, nil
	}
	if a.Address.Destination.Unmap().IsMulticast() {
		return route.Hop{}, fmt.Errorf("%v is a multicast group, which only UD can reach", a.Address.Destination)
	}
	return q.device.Resolve(ctx, a.Address)
}

func (q *queuePair) modify(e *nic.Endpoint, a *rdma.Attributes, mask rdma.Mask, hop route.Hop) error {
	d := q.device
	if mask&rdma.SetAddress != 0 {
		mtu := e.MTU()
		if mask&rdma.SetMTU != 0 {
			mtu = a.MTU
		}
		if fits := d.mtuWithin(hop.MTU); mtu.Valid() && mtu > fits {
			return fmt.Errorf("path MTU %d is too large for the way to %v: use %d", mtu, hop.Destination, fits)
		}
	}
	if err := e.Modify(a, mask, max(d.mtu, bth.MinMTU)); err != nil {
		return err
	}
	switch {
	case e.State() == queue.Reset:
		d.nic.SetPath(e, nil)
	case mask&rdma.SetAddress != 0:
		d.nic.SetPath(e, d.nic.NewPath(hop, a.Address.Marks, e.Number, e.Attributes().RemoteQPN))
	}
	d.nic.Review(e)
	return nil
}

// Query returns the settings, with the next PSN to send and the next one expected.
func (q *queuePair) Query() (a rdma.Attributes, err error) {
	err = q.do(func(e *nic.Endpoint) error {
		a = e.Attributes()
		if path := e.Path(); path != nil {
			a.Address = rdma.Address{Destination: path.Hop().Destination, Source: path.Hop().Source, Marks: path.Marks()}
		}
		return nil
	})
	return a, err
}
