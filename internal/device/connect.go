package device

import (
	"context"
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/route"
)

// Attributes are a queue pair's settings and its peer's address.
type Attributes struct {
	qp.Attributes
	Address Address
}

// Defaults returns the settings that perftest uses, with every remote operation allowed. The address,
// the remote QPN and the PSNs are the caller's to fill in.
func Defaults() Attributes {
	return Attributes{Attributes: qp.Attributes{
		Access: mr.Remote, Timeout: 14, Retry: 7, RNRRetry: qp.RetryForever, RNRTimer: 12,
		ReadDepth: qp.MaxReadDepth, ServeDepth: qp.MaxReadDepth,
	}}
}

// Modify changes the selected attributes and the state together, or nothing.
func (q *QP) Modify(ctx context.Context, a Attributes, mask qp.Mask) error {
	hop, err := q.resolve(ctx, &a, mask)
	if err != nil {
		return err
	}
	return q.do(func(e *nic.Endpoint) error { return q.modify(e, &a, mask, hop) })
}

// Connect takes a queue pair from RESET or INIT to RTS with the attributes that its transport needs; UD
// needs only the Q_Key. A path MTU of zero is the largest that the route carries.
func (q *QP) Connect(ctx context.Context, a Attributes) error {
	transport := q.config.Transport
	hop, err := q.resolve(ctx, &a, qp.Required(transport, queue.Init, queue.ReadyToReceive))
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
			if err := q.modify(e, &a, qp.Required(transport, a.State-1, a.State), hop); err != nil {
				return err
			}
		}
		return nil
	})
}

func (q *QP) resolve(ctx context.Context, a *Attributes, mask qp.Mask) (route.Hop, error) {
	if mask&qp.SetAddress == 0 {
		return route.Hop{}, nil
	}
	if a.Address.Destination.Unmap().IsMulticast() {
		return route.Hop{}, fmt.Errorf("%v is a multicast group, which only UD can reach", a.Address.Destination)
	}
	return q.device.Resolve(ctx, a.Address)
}

func (q *QP) modify(e *nic.Endpoint, a *Attributes, mask qp.Mask, hop route.Hop) error {
	d := q.device
	if mask&qp.SetAddress != 0 {
		mtu := e.MTU()
		if mask&qp.SetMTU != 0 {
			mtu = a.MTU
		}
		if fits := d.mtuWithin(hop.MTU); mtu.Valid() && mtu > fits {
			return fmt.Errorf("path MTU %d is too large for the way to %v: use %d", mtu, hop.Destination, fits)
		}
	}
	if err := e.Modify(&a.Attributes, mask, max(d.mtu, bth.MinMTU)); err != nil {
		return err
	}
	switch {
	case e.State() == queue.Reset:
		d.nic.SetPath(e, nil)
	case mask&qp.SetAddress != 0:
		d.nic.SetPath(e, d.nic.NewPath(hop, a.Address.Marks, e.Number, e.Attributes().RemoteQPN))
	}
	d.nic.Review(e)
	return nil
}

// Query returns the settings, with the next PSN to send and the next one expected.
func (q *QP) Query() (a Attributes, err error) {
	err = q.do(func(e *nic.Endpoint) error {
		a.Attributes = e.Attributes()
		if path := e.Path(); path != nil {
			a.Address = Address{Destination: path.Hop().Destination, Source: path.Hop().Source, Marks: path.Marks()}
		}
		return nil
	})
	return a, err
}
