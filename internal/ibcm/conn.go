package ibcm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// Errors from Dial, Accept and Conn.Err.
var (
	ErrUnreachable  = errors.New("the peer's connection manager does not answer")
	ErrDisconnected = errors.New("the connection has been disconnected")
)

// RejectedError is the peer's refusal.
type RejectedError struct {
	Reason mad.Reason
	// Private is the whole area for the peer's private data.
	Private []byte
}

func (e *RejectedError) Error() string {
	return fmt.Sprintf("the peer rejected the connection: %v (reason %d)", e.Reason, uint16(e.Reason))
}

// Unwrap makes the error a syscall.ECONNREFUSED.
func (*RejectedError) Unwrap() error { return syscall.ECONNREFUSED }

// QP is a queue pair, of a device in this process or a daemon's.
type QP interface {
	Number() bth.QPN
	State() queue.State
	Modify(ctx context.Context, a rdma.Attributes, mask rdma.Mask) error
}

// Options shape one end of a connection. Start from Defaults.
type Options struct {
	// Transport is the queue pair's. With UD nothing is connected: Dial learns the service's QPN and Q_Key.
	// Accept has the listener's.
	Transport bth.Transport
	// Source is the address and the port to dial from. Zero leaves them to the route and to chance.
	Source netip.AddrPort
	Settings
	// Params.QPN is filled in. Accept lowers the depths to what the peer offers.
	Params
	// RNRTimer is the code of the wait that our RNR NAKs ask for.
	RNRTimer uint8
}

// Defaults returns options for RC with the greatest depths and the most retries.
func Defaults() Options {
	a := rdma.Defaults()
	return Options{
		Params:   Params{MaxRdAtomic: a.MaxRdAtomic, MaxDestRdAtomic: a.MaxDestRdAtomic, Retry: a.Retry, RNRRetry: a.RNRRetry},
		RNRTimer: a.RNRTimer,
	}
}

// Prepare takes a queue pair from RESET to INIT, so that it takes receives before it is connected.
func Prepare(ctx context.Context, q QP, transport bth.Transport) error {
	if q.State() != queue.Reset {
		return nil
	}
	return q.Modify(ctx, rdma.Attributes{State: queue.Init, QKey: DatagramQKey},
		rdma.Required(transport, queue.Reset, queue.Init))
}

// ready takes a queue pair to RTS. One that serves datagrams may be there already.
func ready(ctx context.Context, q QP, o *Options, a rdma.Attributes) error {
	if o.Transport == bth.UD && q.State() == queue.ReadyToSend {
		return nil
	}
	a.RNRTimer = o.RNRTimer
	for a.State = queue.Init; a.State <= queue.ReadyToSend; a.State++ {
		if err := q.Modify(ctx, a, rdma.Required(o.Transport, a.State-1, a.State)); err != nil {
			return err
		}
	}
	return nil
}

// Conn is an established connection. When the peer disconnects, the queue pair goes to ERR, which flushes
// its requests. The queue pair stays the caller's to close, after the Conn.
type Conn struct {
	Description
	// Private is the whole area for the peer's private data, padded with zeros.
	Private []byte

	endpoint Endpoint
	qp       QP
	done     chan struct{}
	err      error
}

// Dial connects a queue pair in RESET or INIT to a listener. If it fails, reset the queue pair before
// another try.
func Dial(ctx context.Context, p Provider, to netip.AddrPort, q QP, o Options) (_ *Conn, err error) {
	e, err := p.OpenEndpoint(o.Transport)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = e.Close() // fails only if the device has closed
			err = fmt.Errorf("connect to %v: %w", to, err)
		}
	}()
	o.QPN = q.Number()
	if err := e.Configure(o.Settings); err != nil {
		return nil, err
	}
	if err := e.Resolve(ctx, o.Source, to); err != nil {
		return nil, err
	}
	if err := e.Connect(o.Params); err != nil {
		return nil, err
	}
	answer, err := await(ctx, e)
	if err != nil {
		return nil, err
	}
	c := &Conn{Private: answer.Params.Private, endpoint: e, qp: q}
	if c.Description, err = e.Describe(); err != nil {
		return nil, err
	}
	if err := ready(ctx, q, &o, c.Attributes); err != nil {
		return nil, err
	}
	if o.Transport != bth.UD {
		if err := e.Establish(); err != nil {
			return nil, explain(ctx, e, err)
		}
	}
	return c.start(o.Transport), nil
}

// await returns the next event, or the error that it stands for.
func await(ctx context.Context, e Endpoint) (Event, error) {
	event, _, err := e.Next(ctx)
	switch {
	case err != nil:
	case event.Kind == Rejected:
		err = &RejectedError{mad.Reason(event.Status), event.Params.Private}
	case event.Kind == Unreachable && event.Status == int32(mad.NoService):
		err = &RejectedError{mad.BadService, event.Params.Private}
	case event.Kind == Unreachable && event.Status > 0:
		err = &RejectedError{mad.ByConsumer, event.Params.Private}
	case event.Kind == Unreachable:
		err = ErrUnreachable
	case event.Kind == Disconnected:
		err = ErrDisconnected
	}
	return event, err
}

// explain replaces the error of a call that came too late with what the peer did meanwhile.
func explain(ctx context.Context, e Endpoint, err error) error {
	if !errors.Is(err, ErrState) {
		return err
	}
	_, cause := await(ctx, e)
	return cmp.Or(cause, err)
}

func (c *Conn) start(transport bth.Transport) *Conn {
	c.done = make(chan struct{})
	if transport == bth.UD {
		c.qp = nil
	}
	go func() {
		defer close(c.done)
		for c.err == nil {
			_, c.err = await(context.Background(), c.endpoint)
		}
		c.stop()
		_ = c.endpoint.Close() // which sends the DREP, unless the caller has closed it
	}()
	return c
}

// stop ignores a queue pair that is closed.
func (c *Conn) stop() {
	if c.qp != nil {
		_ = c.qp.Modify(context.Background(), rdma.Attributes{State: queue.Error}, rdma.SetState)
	}
}

// Done is closed once the connection has ended and its queue pair is in ERR.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns why the connection has ended, or nil while it lasts.
func (c *Conn) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}

// Disconnect moves the queue pair to ERR, tells the peer and waits for its answer. Then it closes.
func (c *Conn) Disconnect(ctx context.Context) error {
	defer c.Close()
	if c.qp == nil || c.Err() != nil {
		return nil
	}
	c.stop()
	_ = c.endpoint.Disconnect() // fails if the peer was first
	select {
	case <-c.done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Close is Disconnect without the wait: the connection manager sees it through.
func (c *Conn) Close() {
	if c.Err() == nil {
		c.stop()
		_ = c.endpoint.Close() // fails if the peer was first
		<-c.done
	}
}
