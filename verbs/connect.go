package verbs

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"syscall"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/rdma"
)

// Errors of connections.
var (
	ErrUnreachable  = ibcm.ErrUnreachable
	ErrDisconnected = ibcm.ErrDisconnected
)

// RejectedError says that nobody listens, or that the listener refused. It is a syscall.ECONNREFUSED.
type RejectedError struct {
	// Private is what [Request.Reject] was given, padded with zeros.
	Private []byte

	text string
}

func (e *RejectedError) Error() string { return e.text }

// Unwrap returns syscall.ECONNREFUSED.
func (*RejectedError) Unwrap() error { return syscall.ECONNREFUSED }

// Options shape one end of a connection. The zero value suits most programs.
type Options struct {
	// Private goes to the peer: up to 56 bytes with Dial and 196 with Accept, or on UD 180 and 136.
	Private []byte
	// MTU caps the path MTU, and TrafficClass is the DSCP times four. Accept takes the dialer's.
	MTU          int
	TrafficClass uint8
	// AckTimeout is the wait before each of seven retries, rounded up to 4.096 µs times a power of two. Zero
	// leaves the default: 67 ms for Connect, and otherwise the connection manager's.
	AckTimeout time.Duration
	// ReadDepth caps our READs and atomics in flight. Zero is 16, the most.
	ReadDepth int
}

func (o *Options) resolve(transport bth.Transport) (resolved ibcm.Options, err error) {
	const timeoutUnit, longestTimeout = 4096 * time.Nanosecond, 31
	resolved = ibcm.Defaults()
	resolved.Transport, resolved.Private, resolved.TrafficClass = transport, o.Private, o.TrafficClass
	switch {
	case o.ReadDepth < 0 || o.ReadDepth > rdma.MaxRdAtomic:
		return resolved, fmt.Errorf("the read depth is %d; the most is %d", o.ReadDepth, rdma.MaxRdAtomic)
	case o.AckTimeout < 0 || o.AckTimeout > timeoutUnit<<longestTimeout:
		return resolved, fmt.Errorf("the ACK time-out is %v; the most is %v", o.AckTimeout, timeoutUnit<<longestTimeout)
	}
	if o.ReadDepth > 0 {
		resolved.MaxRdAtomic = uint8(o.ReadDepth)
	}
	resolved.HasAckTimeout = o.AckTimeout > 0
	if resolved.HasAckTimeout {
		resolved.AckTimeout = uint8(max(1, bits.Len64(uint64((o.AckTimeout-1)/timeoutUnit)))) // code 0 is never
	}
	resolved.MTU, err = pathMTU(o.MTU)
	return resolved, err
}

// Conn is a connection that the InfiniBand CM has made, as with rdma_cm. When it ends, its queue pair is flushed.
// Close it before the queue pair.
type Conn struct {
	Local, Remote netip.AddrPort
	// Private is the peer's private data, padded with zeros.
	Private []byte
	// RemoteQP is the peer's queue pair. On UD, where Dial only looks a service up, QKey is that service's.
	RemoteQP, QKey uint32

	conn *ibcm.Conn
}

func connOf(c *ibcm.Conn, err error) (*Conn, error) {
	if rejected, ok := errors.AsType[*ibcm.RejectedError](err); ok {
		return nil, &RejectedError{rejected.Private, err.Error()}
	} else if err != nil {
		return nil, err
	}
	return &Conn{c.Local, c.Remote, c.Private, uint32(c.Attributes.RemoteQPN), c.Attributes.QKey, c}, nil
}

// Dial connects the queue pair to a listener. If it fails, Reset the queue pair before another try.
func (q *QP) Dial(ctx context.Context, to netip.AddrPort, options Options) (*Conn, error) {
	o, err := options.resolve(q.transport)
	if err != nil {
		return nil, err
	}
	return connOf(ibcm.Dial(ctx, q.device.connections, to, q.qp, o))
}

// Done is closed once the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.conn.Done() }

// Err returns why the connection has ended, or nil while it lasts.
func (c *Conn) Err() error { return c.conn.Err() }

// Disconnect ends the connection, and waits until the peer knows.
func (c *Conn) Disconnect(ctx context.Context) error { return c.conn.Disconnect(ctx) }

// Close ends the connection. The device tells the peer in its own time.
func (c *Conn) Close() error {
	c.conn.Close()
	return nil
}

// Listener takes requests for connections.
type Listener struct{ listener *ibcm.Listener }

// Listen opens a port of the connection manager, which has nothing to do with TCP's. Port zero is a free one,
// and the zero address is all of the device's.
func (d *Device) Listen(transport Transport, address netip.AddrPort) (*Listener, error) {
	l, err := ibcm.Listen(d.connections, bth.Transport(transport), address, 0)
	if err != nil {
		return nil, err
	}
	return &Listener{l}, nil
}

// Addr returns the address that is bound.
func (l *Listener) Addr() netip.AddrPort { return l.listener.Address }

// Next waits for a request, which must be accepted or rejected.
func (l *Listener) Next(ctx context.Context) (*Request, error) {
	r, err := l.listener.Next(ctx)
	if err != nil {
		return nil, err
	}
	return &Request{r.Local, r.Remote, r.Private, r}, nil
}

// Close frees the port and rejects the requests that Next has not returned. Connections go on.
func (l *Listener) Close() error { return l.listener.Close() }

// Request is a peer's wish to connect.
type Request struct {
	Local, Remote netip.AddrPort
	// Private is the peer's private data, padded with zeros.
	Private []byte

	request *ibcm.Request
}

// Accept connects a queue pair to the peer. Post its first receives before. If it fails, the request is rejected.
func (r *Request) Accept(ctx context.Context, q *QP, options Options) (*Conn, error) {
	o, err := options.resolve(q.transport)
	if err != nil {
		return nil, errors.Join(err, r.Reject(nil))
	}
	if q.transport == bth.UD {
		o.QKey = q.qkey
	}
	return connOf(r.request.Accept(ctx, q.qp, o))
}

// Reject refuses the request, with up to 148 bytes for the peer, or 136 on UD.
func (r *Request) Reject(private []byte) error { return r.request.Reject(private) }
