package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/rdma"
)

// eventCM keys the waiters of connection manager queues. No message bears it.
const eventCM = 0x1000

var _ ibcm.Provider = (*Device)(nil)

func (d *Device) openCMChannel() (uint32, error) {
	d.openingCM.Lock()
	defer d.openingCM.Unlock()
	if d.cmChannel != 0 {
		return d.cmChannel, nil
	}
	var channel protocol.Object
	files, err := d.CallWithFiles(protocol.CallOpenChannel, nil, &channel, 1)
	if err != nil {
		return 0, err
	}
	conn, err := protocol.ConnOf(files[0])
	if err != nil {
		return 0, errors.Join(err, d.Call(protocol.CallClose, channel, nil))
	}
	go d.readCMSignals(conn)
	d.cmChannel = channel.Number
	return d.cmChannel, nil
}

// readCMSignals ends with the session.
func (d *Device) readCMSignals(conn *net.UnixConn) {
	defer conn.Close()
	var queue protocol.CMNumber
	for message := protocol.Encode(queue); ; {
		if n, err := conn.Read(message); err != nil || protocol.Decode(message[:n], &queue) != nil {
			return
		}
		d.notify(protocol.Event{Kind: eventCM, Number: queue.Number})
	}
}

// endpoint is an ID in the daemon with a queue to itself.
type endpoint struct {
	device    *Device
	id, queue protocol.CMNumber
	news      chan struct{}
	closed    chan struct{}
	closing   sync.Once
	// taking keeps a request's later events from being taken before it has moved to its own queue.
	taking sync.Mutex
}

func (d *Device) newEndpoint() (*endpoint, error) {
	channel, err := d.openCMChannel()
	if err != nil {
		return nil, err
	}
	e := &endpoint{device: d, news: make(chan struct{}, 1), closed: make(chan struct{})}
	if err := d.Call(protocol.CallCMOpenQueue, protocol.CMNumber{Number: channel}, &e.queue); err != nil {
		return nil, err
	}
	d.await(eventCM, e.queue.Number, func() { rdma.Offer(e.news, struct{}{}) })
	return e, nil
}

// OpenEndpoint implements ibcm.Provider.
func (d *Device) OpenEndpoint(transport bth.Transport) (ibcm.Endpoint, error) {
	e, err := d.newEndpoint()
	if err != nil {
		return nil, err
	}
	request := protocol.CMCreate{Queue: e.queue.Number, Space: uint16(ibcm.SpaceFor(transport)), Transport: uint8(transport)}
	if err := d.Call(protocol.CallCMCreate, request, &e.id); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *endpoint) call(call protocol.Call, request, reply any) error {
	err := e.device.Call(call, request, reply)
	if errors.Is(err, unix.ENOENT) {
		return rdma.ErrClosed
	}
	if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		if detail, ok := strings.CutPrefix(refusal.Reason, ibcm.ErrState.Error()); ok {
			return fmt.Errorf("%w%s", ibcm.ErrState, detail)
		}
	}
	return err
}

func (e *endpoint) Next(ctx context.Context) (ibcm.Event, ibcm.Endpoint, error) {
	for {
		select {
		case <-e.news:
		case <-e.closed:
			return ibcm.Event{}, nil, rdma.ErrClosed
		case <-e.device.gone:
			return ibcm.Event{}, nil, ErrGone
		case <-ctx.Done():
			return ibcm.Event{}, nil, context.Cause(ctx)
		}
		if taken, request, err := e.take(); err != nil || taken.Number != 0 {
			return ibcm.Event{Kind: ibcm.EventKind(taken.Kind), Status: taken.Status, Params: taken.Params.Unpack()}, request, err
		}
	}
}

func (e *endpoint) take() (taken protocol.CMEvent, _ ibcm.Endpoint, err error) {
	e.taking.Lock()
	defer e.taking.Unlock()
	if err := e.call(protocol.CallCMTake, e.queue, &taken); err != nil {
		return taken, nil, err
	}
	if taken.Number == 0 || ibcm.EventKind(taken.Kind) != ibcm.Requested {
		return taken, nil, nil
	}
	id := protocol.CMNumber{Number: taken.Number}
	request, err := e.device.newEndpoint()
	if err != nil {
		return taken, nil, errors.Join(err, e.call(protocol.CallCMClose, id, nil))
	}
	request.id = id
	if err := e.call(protocol.CallCMMigrate, protocol.CMMigrate{Number: id.Number, Queue: request.queue.Number}, nil); err != nil {
		return taken, nil, errors.Join(err, request.Close())
	}
	return taken, request, nil
}

func (e *endpoint) Configure(s ibcm.Settings) error {
	return e.call(protocol.CallCMConfigure, protocol.CMSettings{
		Number: e.id.Number, MTU: uint16(min(s.MTU, 1<<16-1)), TrafficClass: s.TrafficClass, AckTimeout: s.AckTimeout,
		HasAckTimeout: s.HasAckTimeout, ReuseAddress: s.ReuseAddress, OnlyIPv6: s.OnlyIPv6,
	}, nil)
}

func (e *endpoint) Bind(address netip.AddrPort) error {
	return e.call(protocol.CallCMBind, protocol.CMAddresses{Number: e.id.Number, Source: protocol.CMPortOf(address)}, nil)
}

func (e *endpoint) Listen(backlog int) error {
	return e.call(protocol.CallCMListen, protocol.CMListen{Number: e.id.Number, Backlog: int32(min(max(backlog, 0), ibcm.MaxBacklog))}, nil)
}

func (e *endpoint) Resolve(ctx context.Context, source, destination netip.AddrPort) error {
	if !destination.IsValid() {
		return ibcm.ErrNoDestination
	}
	request := protocol.CMAddresses{Number: e.id.Number, Source: protocol.CMPortOf(source), Destination: protocol.CMPortOf(destination)}
	if err := e.call(protocol.CallCMResolve, request, nil); err != nil {
		return err
	}
	event, _, err := e.Next(ctx)
	if err == nil && event.Kind == ibcm.AddressError {
		return &protocol.Error{Errno: unix.Errno(-event.Status), Reason: string(event.Params.Private)}
	}
	return err
}

func (e *endpoint) Describe() (ibcm.Description, error) {
	var d protocol.CMDescription
	err := e.call(protocol.CallCMDescribe, e.id, &d)
	return ibcm.Description{
		Local: d.Local.Unpack(), Remote: d.Remote.Unpack(), Agreed: d.Agreed,
		Attributes: d.Attributes.Unpack(),
	}, err
}

func (e *endpoint) offer(call protocol.Call, p ibcm.Params) error {
	return e.call(call, protocol.CMOffer{Number: e.id.Number, Params: protocol.CMParamsOf(p)}, nil)
}

func (e *endpoint) Connect(p ibcm.Params) error { return e.offer(protocol.CallCMConnect, p) }

func (e *endpoint) Accept(p ibcm.Params) error { return e.offer(protocol.CallCMAccept, p) }

func (e *endpoint) Reject(private []byte) error {
	return e.offer(protocol.CallCMReject, ibcm.Params{Private: private})
}

func (e *endpoint) Establish() error { return e.call(protocol.CallCMEstablish, e.id, nil) }

func (e *endpoint) Disconnect() error { return e.call(protocol.CallCMDisconnect, e.id, nil) }

func (e *endpoint) Close() error {
	err := rdma.ErrClosed
	e.closing.Do(func() {
		close(e.closed)
		e.device.await(eventCM, e.queue.Number, nil)
		err = e.call(protocol.CallCMCloseQueue, e.queue, nil)
	})
	return err
}
