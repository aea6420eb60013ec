package ibcm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/roced/roced/internal/bth"
)

// Listener takes requests for a port.
type Listener struct {
	// Address is the one bound, with its port.
	Address netip.AddrPort

	endpoint  Endpoint
	transport bth.Transport
}

// Listen opens a port for a transport. Port zero is a free one, the zero address is all of the device's,
// and a backlog of zero is MaxBacklog.
func Listen(p Provider, transport bth.Transport, address netip.AddrPort, backlog int) (*Listener, error) {
	e, err := p.OpenEndpoint(transport)
	if err != nil {
		return nil, err
	}
	var d Description
	if err = e.Bind(address); err == nil {
		err = e.Listen(backlog)
	}
	if err == nil {
		d, err = e.Describe()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("listen on port %d: %w", address.Port(), err), e.Close())
	}
	return &Listener{d.Local, e, transport}, nil
}

// Close frees the port and rejects the requests that Next has not returned. Connections go on.
func (l *Listener) Close() error { return l.endpoint.Close() }

// Request is a peer's wish to connect. It must be accepted or rejected.
type Request struct {
	Description
	// Params are the peer's, turned round: MaxRdAtomic is how many READs it serves.
	Params

	endpoint  Endpoint
	transport bth.Transport
}

// Next waits for a request. Several goroutines may call it.
func (l *Listener) Next(ctx context.Context) (*Request, error) {
	event, e, err := l.endpoint.Next(ctx)
	if err != nil {
		return nil, err
	}
	d, err := e.Describe()
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return &Request{d, event.Params, e, l.transport}, nil
}

// Accept connects a queue pair in RESET or INIT, and waits until the peer confirms or sends. A UD queue pair
// may be in RTS, and nothing is waited for. If Accept fails, the request is rejected.
func (r *Request) Accept(ctx context.Context, q QP, o Options) (_ *Conn, err error) {
	e := r.endpoint
	defer func() {
		if err != nil {
			_ = e.Close() // fails only if it is closed already
			err = fmt.Errorf("accept %v: %w", r.Remote, err)
		}
	}()
	c := &Conn{Description: r.Description, Private: r.Private, endpoint: e, qp: q}
	a := &c.Attributes
	o.Transport, o.QPN = r.transport, q.Number()
	o.MaxRdAtomic, o.MaxDestRdAtomic = min(o.MaxRdAtomic, a.MaxRdAtomic), min(o.MaxDestRdAtomic, a.MaxDestRdAtomic)
	a.MaxRdAtomic, a.MaxDestRdAtomic = o.MaxRdAtomic, o.MaxDestRdAtomic
	if o.HasAckTimeout {
		a.Timeout = o.AckTimeout
	}
	a.QKey = cmp.Or(o.QKey, a.QKey)
	if err := ready(ctx, q, &o, *a); err != nil {
		return nil, err
	}
	if err := e.Accept(o.Params); err != nil {
		return nil, explain(ctx, e, err)
	}
	if r.transport != bth.UD {
		if _, err := await(ctx, e); err != nil {
			return nil, err
		}
	}
	return c.start(r.transport), nil
}

// Reject refuses the request, with private data for the peer. If that is too long, it refuses without.
func (r *Request) Reject(private []byte) error {
	err := r.endpoint.Reject(private)
	if errors.Is(err, ErrState) { // the peer has given up
		err = nil
	}
	return errors.Join(err, r.endpoint.Close())
}
