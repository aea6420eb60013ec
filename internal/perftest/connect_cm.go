package perftest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/rdma"
)

// perftest's server listens anew for the queue pairs of -R, and refuses those that come too soon.
const (
	redials     = 50
	redialPause = 100 * time.Millisecond
)

// connector makes the connections of -R and -z: first the side channel's, then for -R one for each queue pair.
type connector struct {
	provider ibcm.Provider
	// local and remote are the ends of the side channel.
	local, remote netip.Addr
	port          uint16
	scale         clock.Scale
	// listeners are a server's, by transport. They stay open until the queue pairs are connected.
	listeners map[bth.Transport]*ibcm.Listener
}

// WithCM gives a device the connection manager that -R and -z need. If it fails, it closes the device.
func WithCM(d *device.Device) (rdma.Device, error) {
	manager, err := ibcm.New(d.Management())
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return deviceWithCM{d, manager}, nil
}

type deviceWithCM struct {
	rdma.Device
	ibcm.Provider
}

// meetOverCM makes the side channel. A server takes one client.
func meetOverCM(ctx context.Context, d rdma.Device, o Options, reporter Reporter, undo *cleanup) (*connector, *channel, error) {
	provider, ok := d.(ibcm.Provider)
	if !ok {
		return nil, nil, errors.New("-R and -z need a device with a connection manager")
	}
	m, err := openMessages(ctx, d, undo)
	if err != nil {
		return nil, nil, err
	}
	c := &connector{provider: provider, local: o.Source.Unmap().WithZone(""), port: o.Port, scale: o.TimeScale, listeners: map[bth.Transport]*ibcm.Listener{}}
	if o.RDMACM && o.Address.IsValid() {
		c.local = o.Address.Unmap().WithZone("")
	}
	undo.add(c.stopListening)
	options := ibcm.Defaults()
	options.MTU = o.MTU
	var conn *ibcm.Conn
	if o.client() {
		conn, err = c.dialServer(ctx, o, m.qp, options)
	} else {
		conn, err = c.acceptClient(ctx, o, m.qp, options, reporter)
	}
	if err != nil {
		return nil, nil, err
	}
	undo.add(func() error { return disconnect(conn) })
	c.local, c.remote = conn.Local.Addr(), conn.Remote.Addr()
	return c, m.start(conn, o.client(), undo), nil
}

func (c *connector) dialServer(ctx context.Context, o Options, q ibcm.QP, options ibcm.Options) (*ibcm.Conn, error) {
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", strings.Trim(o.Host, "[]"))
	if err != nil {
		return nil, err
	}
	wantIPv6 := o.HostIPv6 || c.local.Is6() || o.IPv6 && o.RDMACM
	preferred := slices.IndexFunc(addresses, func(a netip.Addr) bool { return a.Unmap().Is6() == wantIPv6 })
	c.remote = addresses[max(0, preferred)].Unmap().WithZone("")
	if wantIPv6 && !c.remote.Is6() {
		return nil, fmt.Errorf("the flags ask for IPv6, and %v is IPv4: give the server's IPv6 address", c.remote)
	}
	conn, err := c.dial(ctx, q, options)
	switch {
	case nobodyListens(err):
		err = fmt.Errorf("%w (start the server first, with -R or -z as here)", err)
	case errors.Is(err, ibcm.ErrUnreachable), errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("%w (check that UDP port 4791 gets through to an RDMA device there)", err)
	}
	return conn, err
}

func (c *connector) acceptClient(ctx context.Context, o Options, q ibcm.QP, options ibcm.Options, reporter Reporter) (*ibcm.Conn, error) {
	transports := []bth.Transport{bth.RC}
	if o.RDMACM && o.Connection == UD {
		transports = append(transports, bth.UD)
	}
	for _, transport := range transports {
		listener, err := ibcm.Listen(c.provider, transport, netip.AddrPortFrom(c.local, c.port), 0)
		if err != nil {
			return nil, explainListening(err)
		}
		c.listeners[transport], c.port = listener, listener.Address.Port()
	}
	reporter.Listening("rdma_cm", c.port)
	request, err := c.listeners[bth.RC].Next(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.scale.Stretch(StepTimeout))
	defer cancel()
	return request.Accept(ctx, q, options)
}

func (c *connector) dial(ctx context.Context, q ibcm.QP, options ibcm.Options) (*ibcm.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, c.scale.Stretch(StepTimeout))
	defer cancel()
	options.Source = netip.AddrPortFrom(c.local, 0)
	return ibcm.Dial(ctx, c.provider, netip.AddrPortFrom(c.remote, c.port), q, options)
}

// redial dials until the server listens again. A refusal leaves the queue pair as it was.
func (c *connector) redial(ctx context.Context, q ibcm.QP, options ibcm.Options) (*ibcm.Conn, error) {
	for range redials {
		if conn, err := c.dial(ctx, q, options); !nobodyListens(err) {
			return conn, err
		}
		time.Sleep(c.scale.Stretch(redialPause))
	}
	return nil, fmt.Errorf("the server does not listen for it: %s", sameFlags)
}

func nobodyListens(err error) bool {
	rejected, ok := errors.AsType[*ibcm.RejectedError](err)
	return ok && rejected.Reason == mad.BadService
}

// accept connects the client's next request, and refuses those of other hosts.
func (c *connector) accept(ctx context.Context, q ibcm.QP, options ibcm.Options) (*ibcm.Conn, error) {
	limit := c.scale.Stretch(StepTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the client made no connection for %v: %s", limit, sameFlags))
	defer cancel()
	for {
		request, err := c.listeners[options.Transport].Next(ctx)
		if err != nil {
			return nil, err
		}
		if request.Remote.Addr() != c.remote {
			_ = request.Reject(nil) // the stranger may have given up
			continue
		}
		if options.TrafficClass != 0 {
			request.Attributes.Address.TrafficClass = options.TrafficClass
		}
		return request.Accept(ctx, q, options)
	}
}

func (c *connector) stopListening() (err error) {
	for _, listener := range c.listeners {
		err = errors.Join(err, listener.Close())
	}
	clear(c.listeners)
	return err
}

// disconnect waits briefly for the peer to know, since a device of our own closes next.
func disconnect(conns ...*ibcm.Conn) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), LingerTimeout)
	defer cancel()
	for _, conn := range conns {
		err = errors.Join(err, conn.Disconnect(ctx))
	}
	return err
}
