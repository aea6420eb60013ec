package ibcm

import (
	"container/list"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

type state uint8

const (
	idle state = iota
	listening
	resolving
	resolved
	reqSent // or SIDR_REQ
	reqReceived
	repSent
	repReceived
	established
	dreqSent
	dreqReceived
	timeWait
	over
)

func (s state) String() string {
	return [...]string{
		"idle", "listening", "resolving its peer", "ready to connect", "connecting", "waiting for an answer to its request",
		"accepted", "waiting to be established", "established", "disconnecting", "disconnected by the peer", "in time-wait", "over",
	}[s]
}

// ErrState says that a call does not suit what the ID is doing, perhaps because the peer has moved on.
var ErrState = refuse(syscall.EINVAL, "the ID is in the wrong state")

// DatagramQKey is the Q_Key of every datagram service in the UDP port space.
const DatagramQKey = 0x01234567

// ID is one end of a connection, or a listener.
type ID struct {
	// Tag is the holder's own.
	Tag uint64

	m         *Manager
	client    *Client
	space     mad.Space
	transport bth.Transport

	// The loop's.
	serial   uint64   // the order of making, so that nothing depends on a map's
	slot     int      // in the manager's table
	channel  *Channel // nil once closed
	unread   []*list.Element
	state    state
	settings Settings
	local    netip.AddrPort
	remote   netip.AddrPort
	bound    bool // it stands in the table of ports

	backlog  int
	waiting  int
	listener *ID  // while its request waits to be taken
	admitted bool // a listener made it

	hop        route.Hop
	attributes rdma.Attributes
	exchange
}

// Settings are an ID's options. A listener's requests inherit them.
type Settings struct {
	// TrafficClass is the DSCP times four, plus the ECN bits. It is the connecting end's to choose.
	TrafficClass uint8
	// AckTimeout replaces the code of the queue pair's ACK time-out, if HasAckTimeout.
	AckTimeout    uint8
	HasAckTimeout bool
	// MTU caps the path MTU that Connect asks for. Zero is the largest that the route carries.
	MTU bth.MTU
	// ReuseAddress lets IDs that all set it, and of which none listens, bind the same port.
	ReuseAddress bool
	// OnlyIPv6 keeps a listener on [::] from taking IPv4 requests.
	OnlyIPv6 bool
}

// Params are what one end offers the other.
type Params struct {
	QPN     bth.QPN
	Private []byte
	// MaxRdAtomic counts the READs and atomics that this end may have outstanding, and MaxDestRdAtomic the peer's.
	MaxRdAtomic, MaxDestRdAtomic uint8
	// Retry is for both queue pairs, and the connecting end's to choose.
	Retry uint8
	// RNRRetry is for the peer's queue pair.
	RNRRetry    uint8
	FlowControl bool
	SRQ         bool
	// QKey is a datagram service's. Zero is DatagramQKey.
	QKey uint32
}

func (id *ID) checkOffer(p *Params, room, roomOnUD int) error {
	if id.transport == bth.UD {
		room = roomOnUD
	}
	switch {
	case len(p.Private) > room:
		return refuse(syscall.EINVAL, "the private data has %d bytes; this message holds %d", len(p.Private), room)
	case p.QPN > bth.MulticastQPN:
		return refuse(syscall.EINVAL, "the queue pair number %#x does not fit in 24 bits", uint32(p.QPN))
	case max(p.MaxRdAtomic, p.MaxDestRdAtomic) > rdma.MaxRdAtomic:
		return refuse(syscall.EINVAL, "the read depths are %d and %d; the most is %d", p.MaxRdAtomic, p.MaxDestRdAtomic, rdma.MaxRdAtomic)
	}
	return nil
}

// Description is what an ID knows so far.
type Description struct {
	Local, Remote netip.AddrPort
	// Attributes are for the queue pair. They are complete from Requested or Responded on, and for a
	// datagram service from Established on.
	Attributes rdma.Attributes
	// Agreed says that they are.
	Agreed bool
}

// NewID makes an ID whose events go to the channel. The TCP space is for RC and UC, and the UDP space for UD.
func (ch *Channel) NewID(space mad.Space, transport bth.Transport) (id *ID, err error) {
	switch {
	case !space.Known():
		return nil, refuse(syscall.EOPNOTSUPP, "port space %v is not supported: use TCP, UDP or IB", space)
	case transport != bth.RC && transport != bth.UC && transport != bth.UD:
		return nil, refuse(syscall.EOPNOTSUPP, "%v is not supported: use RC, UC or UD", transport)
	case space != mad.IB && (space == mad.UDP) != (transport == bth.UD):
		return nil, refuse(syscall.EINVAL, "port space %v does not carry %v", space, transport)
	}
	c := ch.client
	err = c.m.do(func(clock.Instant) error {
		switch {
		case c.ids == nil:
			return rdma.ErrClosed
		case c.held() >= MaxIDs:
			return refuse(syscall.ENOMEM, "the client has its limit of %d connection manager IDs: close some", MaxIDs)
		}
		id = ch.newID(space, transport)
		return nil
	})
	return id, err
}

func (ch *Channel) newID(space mad.Space, transport bth.Transport) *ID {
	m := ch.client.m
	m.serial++
	id := &ID{m: m, client: ch.client, channel: ch, space: space, transport: transport, serial: m.serial}
	id.timer.Fire = id.tick
	id.attributes.ReceivePSN = bth.PSN(m.port.Random()) & bth.MaxPSN
	if transport == bth.UD {
		id.attributes.QKey = DatagramQKey
	}
	ch.client.ids[id] = struct{}{}
	id.slot = m.ids.Add(id)
	return id
}

func (id *ID) do(f func(now clock.Instant) error) error {
	return id.m.do(func(now clock.Instant) error {
		if id.channel == nil {
			return rdma.ErrClosed
		}
		return f(now)
	})
}

// in runs f if the ID is in the state that a call needs.
func (id *ID) in(want state, call string, f func(now clock.Instant) error) error {
	return id.do(func(now clock.Instant) error {
		if id.state != want {
			return id.wrongState(call)
		}
		return f(now)
	})
}

func (id *ID) wrongState(call string) error {
	return fmt.Errorf("%w: cannot %s while it is %v", ErrState, call, id.state)
}

// Configure replaces the settings.
func (id *ID) Configure(s Settings) error {
	switch {
	case s.AckTimeout > maxCode:
		return refuse(syscall.EINVAL, "the ACK time-out code is %d; the most is %d", s.AckTimeout, maxCode)
	case s.MTU != 0 && !s.MTU.Valid():
		return refuse(syscall.EINVAL, "the path MTU is %d; use 256, 512, 1024, 2048 or 4096", s.MTU)
	}
	return id.do(func(clock.Instant) error {
		if id.bound && (id.settings.ReuseAddress && !s.ReuseAddress || id.settings.OnlyIPv6 && !s.OnlyIPv6) ||
			id.state == listening && s.ReuseAddress && !id.settings.ReuseAddress {
			return refuse(syscall.EINVAL, "the ID is bound: choose how it shares its port before that")
		}
		id.settings = s
		return nil
	})
}

// Describe returns the addresses, and the attributes for the queue pair.
func (id *ID) Describe() (d Description, err error) {
	err = id.do(func(clock.Instant) error {
		d = Description{Local: id.local, Remote: id.remote, Attributes: id.attributes, Agreed: id.agreed}
		a := &d.Attributes
		a.Address.Source, a.Address.Destination = id.hop.Source, id.hop.Destination
		if !a.Address.Source.IsValid() && id.m.port.Owns(id.local.Addr()) {
			a.Address.Source = id.local.Addr()
		}
		if id.state == resolved {
			a.MTU, a.Address.TrafficClass = id.pathMTU(), id.settings.TrafficClass
		}
		if id.settings.HasAckTimeout {
			a.Timeout = id.settings.AckTimeout
		}
		if id.agreed && id.transport != bth.UD {
			a.Access = mr.RemoteWrite
			if a.MaxDestRdAtomic > 0 {
				a.Access |= mr.RemoteRead | mr.RemoteAtomic
			}
		}
		return nil
	})
	return d, err
}

// Close ends the ID. A request is rejected and a connection is disconnected; the manager sees that through.
func (id *ID) Close() error {
	return id.do(func(now clock.Instant) error { id.abandon(mad.ByConsumer, now); return nil })
}

// CloseIfRead is Close, unless that would take events out of the channel.
func (id *ID) CloseIfRead() error {
	return id.do(func(now clock.Instant) error {
		if len(id.unread) > 0 || id.waiting > 0 {
			return refuse(syscall.EBUSY, "the ID has unread events")
		}
		id.abandon(mad.ByConsumer, now)
		return nil
	})
}

func (id *ID) abandon(reason mad.Reason, now clock.Instant) {
	if id.channel == nil {
		return
	}
	for _, request := range id.requests() {
		request.abandon(mad.ByConsumer, now)
	}
	id.dropUnread()
	id.leaveBacklog()
	id.leaveGuests()
	id.unbind()
	delete(id.client.ids, id)
	id.m.ids.Remove(id.slot)
	id.channel = nil
	if id.state == over {
		return
	}
	id.m.lingering++
	switch id.state {
	case reqSent:
		id.giveUp(now)
	case reqReceived, repSent, repReceived:
		id.reject(reason, nil, now)
	case established, dreqReceived:
		id.disconnect(now)
	case dreqSent, timeWait:
	default:
		id.forget()
	}
	if id.state != over && id.m.lingering > MaxLingering {
		id.forget()
	}
}
