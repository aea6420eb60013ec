package ibcm

import (
	"cmp"
	"container/list"
	"maps"
	"net/netip"
	"slices"
	"syscall"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/rdma"
)

// EventKind is what happened to an ID. The values are librdmacm's.
type EventKind uint8

// The kinds.
const (
	AddressResolved EventKind = 0
	AddressError    EventKind = 1
	RouteResolved   EventKind = 2
	Requested       EventKind = 4 // on a new ID: Accept or Reject it
	Responded       EventKind = 5 // the peer accepts: ready the queue pair, then Establish
	Unreachable     EventKind = 7 // no answer, or a datagram service's refusal
	Rejected        EventKind = 8
	Established     EventKind = 9
	Disconnected    EventKind = 10
	Joined          EventKind = 12
	TimeWaitOver    EventKind = 15 // the queue pair may be used again
)

// Event is one piece of news about an ID.
type Event struct {
	Kind EventKind
	// Status is zero, a negated errno, a REJ's reason, or with Unreachable a SIDR_REP's status.
	Status int32
	// Params are the peer's, turned round: its MaxRdAtomic is the MaxDestRdAtomic here. Private is the message's
	// whole area, since none carries a length. With AddressError it is the reason, as text.
	Params Params
	// Group is the one joined.
	Group netip.Addr
	// ID and Listener are set where the event is taken from a Channel.
	ID, Listener *ID
}

// Client is one program. It has its own limits, and closing it ends everything that it made.
type Client struct {
	m          *Manager
	privileged bool

	// The loop's.
	ids     map[*ID]struct{} // nil once closed
	waiting int
}

// NewClient adds a program. Only a privileged one may bind ports below 1024.
func (m *Manager) NewClient(privileged bool) (c *Client, err error) {
	err = m.do(func(clock.Instant) error { c = m.newClient(privileged); return nil })
	return c, err
}

func (m *Manager) newClient(privileged bool) *Client {
	c := &Client{m: m, privileged: privileged, ids: map[*ID]struct{}{}}
	m.clients[c] = struct{}{}
	return c
}

// Close closes the client's IDs, which disconnects their peers.
func (c *Client) Close() { _ = c.m.do(func(now clock.Instant) error { c.close(now); return nil }) }

func (c *Client) close(now clock.Instant) {
	bySerial := func(a, b *ID) int { return cmp.Compare(a.serial, b.serial) }
	for _, id := range slices.SortedFunc(maps.Keys(c.ids), bySerial) {
		id.abandon(mad.ByConsumer, now)
	}
	c.ids = nil
	delete(c.m.clients, c)
}

func (c *Client) held() int { return len(c.ids) - c.waiting }

// Channel is the queue of some IDs' events.
type Channel struct {
	client *Client
	signal func()

	// The loop's.
	events    list.List
	signalled bool
}

// NewChannel makes a channel. Signal runs on the device's loop when there are events, and not again
// until Settle. It must not block.
func (c *Client) NewChannel(signal func()) *Channel { return &Channel{client: c, signal: signal} }

func (ch *Channel) push(e *Event) {
	e.ID.unread = append(e.ID.unread, ch.events.PushBack(e))
	if !ch.signalled {
		ch.signalled = true
		ch.signal()
	}
}

// Take removes the oldest event, or returns nil. A request's ID is the caller's to close from then on.
func (ch *Channel) Take() (e *Event, err error) {
	err = ch.client.m.do(func(now clock.Instant) error {
		if ch.client.ids == nil {
			return rdma.ErrClosed
		}
		e = ch.take(now)
		return nil
	})
	return e, err
}

func (ch *Channel) take(now clock.Instant) *Event {
	for ch.events.Len() > 0 {
		e := ch.events.Front().Value.(*Event)
		id := e.ID
		if id.listener != nil && ch.client.held() >= MaxIDs {
			id.abandon(mad.NoResources, now)
			continue
		}
		ch.events.Remove(id.unread[0])
		id.unread = id.unread[1:]
		id.leaveBacklog()
		return e
	}
	return nil
}

// Settle uses up the channel's signal, and reports whether there was one. If events remain it signals anew,
// which wakes another of several waiters.
func (ch *Channel) Settle() (settled bool) {
	_ = ch.client.m.do(func(clock.Instant) error {
		settled = ch.settle()
		return nil
	})
	return settled
}

func (ch *Channel) settle() (settled bool) {
	settled, ch.signalled = ch.signalled, ch.events.Len() > 0
	if ch.signalled {
		ch.signal()
	}
	return settled
}

func (id *ID) report(e Event) {
	if id.channel != nil {
		e.ID = id
		id.channel.push(&e)
	}
}

// dropUnread takes the ID's events out of its channel, and returns them.
func (id *ID) dropUnread() (events []*Event) {
	for _, element := range id.unread {
		events = append(events, id.channel.events.Remove(element).(*Event))
	}
	id.unread = nil
	return events
}

func (id *ID) roomForEvent() error {
	if len(id.unread) >= MaxUnread {
		return refuse(syscall.ENOBUFS, "the ID has %d unread events: read them first", MaxUnread)
	}
	return nil
}

// Migrate moves the ID and its unread events to another of the client's channels. A listener takes its
// waiting requests along.
func (id *ID) Migrate(to *Channel) error {
	return id.do(func(clock.Instant) error {
		if to.client != id.client {
			return refuse(syscall.EINVAL, "the channel is another client's")
		}
		for _, moved := range append(id.requests(), id) {
			moved.moveTo(to)
		}
		return nil
	})
}

func (id *ID) moveTo(to *Channel) {
	events := id.dropUnread()
	id.channel = to
	for _, e := range events {
		to.push(e)
	}
}
