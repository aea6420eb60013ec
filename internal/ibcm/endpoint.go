package ibcm

import (
	"context"
	"net/netip"
	"sync"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/rdma"
)

// Provider is what Dial and Listen stand on: a Manager, or a daemon's.
type Provider interface {
	// OpenEndpoint makes an ID in the TCP port space, or for UD in the UDP space.
	OpenEndpoint(transport bth.Transport) (Endpoint, error)
}

// Endpoint is an ID with a channel to itself. ID describes the other methods.
type Endpoint interface {
	// Next waits for an event. With Requested comes the request's own endpoint. Close ends the wait.
	Next(ctx context.Context) (Event, Endpoint, error)

	Configure(Settings) error
	Bind(address netip.AddrPort) error
	Listen(backlog int) error
	Resolve(ctx context.Context, source, destination netip.AddrPort) error
	Describe() (Description, error)
	Connect(Params) error
	Accept(Params) error
	Reject(private []byte) error
	Establish() error
	Disconnect() error
	Close() error
}

// SpaceFor returns the port space that librdmacm programs use for a transport.
func SpaceFor(transport bth.Transport) mad.Space {
	if transport == bth.UD {
		return mad.UDP
	}
	return mad.TCP
}

type endpoint struct {
	*ID
	events  *Channel
	news    chan struct{}
	closed  chan struct{}
	closing sync.Once
}

func (m *Manager) newEndpoint() *endpoint {
	e := &endpoint{news: make(chan struct{}, 1), closed: make(chan struct{})}
	e.events = m.own.NewChannel(func() { rdma.Offer(e.news, struct{}{}) })
	return e
}

// OpenEndpoint implements Provider.
func (m *Manager) OpenEndpoint(transport bth.Transport) (Endpoint, error) {
	e := m.newEndpoint()
	var err error
	if e.ID, err = e.events.NewID(SpaceFor(transport), transport); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *endpoint) Next(ctx context.Context) (Event, Endpoint, error) {
	for {
		select {
		case <-e.news:
		case <-e.closed:
			return Event{}, nil, rdma.ErrClosed
		case <-e.m.done:
			return Event{}, nil, rdma.ErrClosed
		case <-e.m.port.Stopped():
			return Event{}, nil, rdma.ErrClosed
		case <-ctx.Done():
			return Event{}, nil, context.Cause(ctx)
		}
		event, request, err := e.take()
		if err != nil {
			return Event{}, nil, err
		}
		if event != nil {
			return *event, request, nil
		}
	}
}

// take moves a request to its own channel in the same step, before another goroutine can take its next event.
func (e *endpoint) take() (event *Event, request Endpoint, err error) {
	err = e.do(func(now clock.Instant) error {
		event = e.events.take(now)
		if event != nil && event.Kind == Requested {
			r := e.m.newEndpoint()
			r.ID, request = event.ID, r
			r.moveTo(r.events)
		}
		e.events.settle()
		return nil
	})
	return event, request, err
}

func (e *endpoint) Close() error {
	e.closing.Do(func() { close(e.closed) })
	return e.ID.Close()
}
