package session

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/ipc/protocol"
)

// MaxCMQueues bounds a session's queues of connection manager events: one for each ID, and one to spare.
const MaxCMQueues = ibcm.MaxIDs + 1

// connections is one session's share of the connection manager, and so all of it that the session can name.
type connections struct {
	session *Session
	client  *ibcm.Client
	queues  map[uint32]*cmQueue
	ids     map[uint32]*cmID
	last    uint32
	lookups sync.WaitGroup
}

type cmQueue struct {
	*ibcm.Channel
	ids map[*cmID]struct{}
}

type cmID struct {
	*ibcm.ID
	queue *cmQueue
	// stop ends the search for its peer.
	stop context.CancelFunc
}

// ServeCM adds the connection manager's calls, before the first session.
func (v *Service) ServeCM(m *ibcm.Manager) {
	v.manager = m
	handleCM(v, protocol.CallCMOpenQueue, (*connections).openQueue)
	handleCM(v, protocol.CallCMCloseQueue, (*connections).closeQueue)
	handleCM(v, protocol.CallCMTake, (*connections).take)
	handleCM(v, protocol.CallCMCreate, (*connections).create)
	handleCM(v, protocol.CallCMClose, (*connections).closeID)
	handleCM(v, protocol.CallCMCloseIfRead, (*connections).closeIfRead)
	handleCM(v, protocol.CallCMMigrate, (*connections).migrate)
	handleCM(v, protocol.CallCMDescribe, (*connections).describe)
	handleCM(v, protocol.CallCMResolve, (*connections).resolve)
	onID(v, protocol.CallCMConfigure, func(id *cmID, r protocol.CMSettings) error {
		return id.Configure(ibcm.Settings{
			MTU: bth.MTU(r.MTU), TrafficClass: r.TrafficClass, AckTimeout: r.AckTimeout,
			HasAckTimeout: r.HasAckTimeout, ReuseAddress: r.ReuseAddress, OnlyIPv6: r.OnlyIPv6,
		})
	})
	onID(v, protocol.CallCMBind, func(id *cmID, r protocol.CMAddresses) error { return id.Bind(r.Source.Unpack()) })
	onID(v, protocol.CallCMListen, func(id *cmID, r protocol.CMListen) error { return id.Listen(int(r.Backlog)) })
	onID(v, protocol.CallCMJoin, func(id *cmID, r protocol.Membership) error { return id.Join(r.Group.Addr()) })
	onID(v, protocol.CallCMReject, func(id *cmID, r protocol.CMOffer) error { return id.Reject(r.Params.Unpack().Private) })
	onID(v, protocol.CallCMRoute, func(id *cmID, _ protocol.CMNumber) error { return id.AnnounceRoute() })
	onID(v, protocol.CallCMEstablish, func(id *cmID, _ protocol.CMNumber) error { return id.Establish() })
	onID(v, protocol.CallCMNotify, func(id *cmID, _ protocol.CMNumber) error { return id.Notify() })
	onID(v, protocol.CallCMDisconnect, func(id *cmID, _ protocol.CMNumber) error { return id.Disconnect() })
	handleCM(v, protocol.CallCMConnect, func(c *connections, r protocol.CMOffer) (None, error) {
		return c.offer(r, (*ibcm.ID).Connect)
	})
	handleCM(v, protocol.CallCMAccept, (*connections).accept)
}

func (c *connections) offer(r protocol.CMOffer, send func(*ibcm.ID, ibcm.Params) error) (None, error) {
	// A peer that is offered a queue pair twice ends the older connection.
	if c.session.isOthers(r.Params.QPN) {
		return None{}, Refuse(unix.EPERM, "queue pair %#x is not this process's", r.Params.QPN)
	}
	return c.on(r.Number, func(id *cmID) error { return send(id.ID, r.Params.Unpack()) })
}

// accept rejects the request if it fails, as in Linux, so that the peer does not wait for its time-out.
func (c *connections) accept(r protocol.CMOffer) (None, error) {
	_, err := c.offer(r, (*ibcm.ID).Accept)
	if err != nil {
		_, _ = c.on(r.Number, func(id *cmID) error { return id.Reject(nil) }) // there may be no request
	}
	return None{}, err
}

// onID is handleCM for a request about one of the session's IDs that has no reply.
func onID[Request any](v *Service, call protocol.Call, f func(*cmID, Request) error) {
	handleCM(v, call, func(c *connections, r Request) (None, error) {
		return c.on(subjectOf(r), func(id *cmID) error { return f(id, r) })
	})
}

func handleCM[Request, Reply any](v *Service, call protocol.Call, f func(*connections, Request) (Reply, error)) {
	Handle(v, call, func(s *Session, r Request) (reply Reply, err error) {
		if s.connections == nil {
			c := &connections{session: s, queues: map[uint32]*cmQueue{}, ids: map[uint32]*cmID{}}
			if c.client, err = v.manager.NewClient(s.Peer.Privileged()); err != nil {
				return reply, err
			}
			s.connections = c
		}
		return f(s.connections, r)
	})
}

// isOthers reports whether a queue pair exists and is another process's. A process may offer one from any
// of its sessions, or a number that it has made up.
func (s *Session) isOthers(qpn uint32) bool {
	if s.byKind[protocol.KindQP][qpn] != nil {
		return false
	}
	if owner, ok := s.service.owners.Load(qpn); ok {
		return owner != s.Peer || s.Peer.PID == 0 // PID 0 is anyone in another PID namespace
	}
	return s.service.device.HasQP(bth.QPN(qpn))
}

func (c *connections) close() {
	for _, id := range c.ids {
		id.stop()
	}
	c.client.Close()
	c.lookups.Wait()
}

func (c *connections) unusedNumber() uint32 {
	c.last++
	for c.last == 0 || c.ids[c.last] != nil || c.queues[c.last] != nil {
		c.last++
	}
	return c.last
}

func (c *connections) id(number uint32) (*cmID, error) {
	if id := c.ids[number]; id != nil {
		return id, nil
	}
	return nil, Refuse(unix.ENOENT, "the session has no connection manager ID %d", number)
}

func (c *connections) queue(number uint32) (*cmQueue, error) {
	if q := c.queues[number]; q != nil {
		return q, nil
	}
	return nil, Refuse(unix.ENOENT, "the session has no queue %d of connection manager events", number)
}

func (c *connections) on(number uint32, f func(*cmID) error) (None, error) {
	id, err := c.id(number)
	if err != nil {
		return None{}, err
	}
	return None{}, f(id)
}

func (c *connections) openQueue(r protocol.CMNumber) (reply protocol.CMNumber, err error) {
	channel, err := find[*Channel](c.session, protocol.KindChannel, r.Number)
	if err != nil {
		return reply, err
	}
	if len(c.queues) >= MaxCMQueues {
		return reply, Refuse(unix.ENOMEM, "the session has its limit of %d queues of connection manager events: close some", MaxCMQueues)
	}
	reply.Number = c.unusedNumber()
	signal := protocol.Encode(reply)
	c.queues[reply.Number] = &cmQueue{c.client.NewChannel(func() { channel.Send(signal) }), map[*cmID]struct{}{}}
	return reply, nil
}

func (c *connections) closeQueue(r protocol.CMNumber) (None, error) {
	q, err := c.queue(r.Number)
	if err != nil {
		return None{}, err
	}
	for id := range q.ids {
		err = errors.Join(err, c.drop(id))
	}
	delete(c.queues, r.Number)
	return None{}, err
}

func (c *connections) keep(id *ibcm.ID, q *cmQueue) uint32 {
	kept, number := &cmID{id, q, func() {}}, c.unusedNumber()
	id.Tag, c.ids[number], q.ids[kept] = uint64(number), kept, struct{}{}
	return number
}

func (c *connections) forget(id *cmID) {
	id.stop()
	delete(c.ids, uint32(id.Tag))
	delete(id.queue.ids, id)
}

func (c *connections) drop(id *cmID) error {
	c.forget(id)
	return id.Close()
}

func (c *connections) create(r protocol.CMCreate) (reply protocol.CMNumber, err error) {
	q, err := c.queue(r.Queue)
	if err != nil {
		return reply, err
	}
	id, err := q.NewID(mad.Space(r.Space), bth.Transport(r.Transport))
	if err == nil {
		reply.Number = c.keep(id, q)
	}
	return reply, err
}

func (c *connections) closeID(r protocol.CMNumber) (reply protocol.CMSettled, err error) {
	id, err := c.id(r.Number)
	if err == nil {
		err = c.drop(id)
		reply.Settled = id.queue.Settle()
	}
	return reply, err
}

func (c *connections) closeIfRead(r protocol.CMNumber) (reply protocol.CMSettled, err error) {
	id, err := c.id(r.Number)
	if err != nil {
		return reply, err
	}
	if err := id.CloseIfRead(); err != nil {
		return reply, err
	}
	c.forget(id)
	return protocol.CMSettled{Settled: id.queue.Settle()}, nil
}

func (c *connections) migrate(r protocol.CMMigrate) (reply protocol.CMSettled, err error) {
	id, noID := c.id(r.Number)
	to, noQueue := c.queue(r.Queue)
	if err = errors.Join(noID, noQueue); err != nil {
		return reply, err
	}
	if err = id.Migrate(to.Channel); err != nil {
		return reply, err
	}
	reply.Settled = id.queue.Settle()
	delete(id.queue.ids, id)
	id.queue, to.ids[id] = to, struct{}{}
	return reply, nil
}

func (c *connections) describe(r protocol.CMNumber) (reply protocol.CMDescription, err error) {
	_, err = c.on(r.Number, func(id *cmID) error {
		d, err := id.Describe()
		reply = protocol.CMDescription{
			Local: protocol.CMPortOf(d.Local), Remote: protocol.CMPortOf(d.Remote), Agreed: d.Agreed,
			Attributes: protocol.AttributesOf(d.Attributes),
		}
		return err
	})
	return reply, err
}

// resolve answers at once, since a silent neighbour would hold up all the session's calls.
func (c *connections) resolve(r protocol.CMAddresses) (None, error) {
	id, err := c.id(r.Number)
	if err != nil {
		return None{}, err
	}
	finish, err := id.BeginResolve(r.Source.Unpack(), r.Destination.Unpack(), true)
	if err != nil {
		return None{}, err
	}
	ctx, stop := context.WithCancel(c.session.ctx)
	id.stop = stop
	c.lookups.Go(func() {
		defer stop()
		_ = finish(ctx) // an event tells
	})
	return None{}, nil
}

func (c *connections) take(r protocol.CMNumber) (reply protocol.CMEvent, err error) {
	q, err := c.queue(r.Number)
	if err != nil {
		return reply, err
	}
	e, err := q.Take()
	reply.Settled = q.Settle()
	if e == nil {
		return reply, err
	}
	if e.Kind == ibcm.Requested {
		c.keep(e.ID, q)
		reply.Listener = uint32(e.Listener.Tag)
	}
	reply.Number, reply.Kind, reply.Status = uint32(e.ID.Tag), uint32(e.Kind), e.Status
	reply.Group, reply.Params = protocol.GIDOf(e.Group), protocol.CMParamsOf(e.Params)
	reply.Description, err = c.describe(protocol.CMNumber{Number: reply.Number})
	return reply, err
}
