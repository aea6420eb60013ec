package ibcm

import (
	"cmp"
	"context"
	"syscall"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// The room for a program's private data in each message.
const (
	MaxConnectData = len(mad.REQ{}.Private) - mad.IPHeaderSize
	MaxAcceptData  = len(mad.REP{}.Private)
	MaxRejectData  = len(mad.REJ{}.Private)
	MaxLookupData  = len(mad.SIDRREQ{}.Private) - mad.IPHeaderSize
	MaxServiceData = len(mad.SIDRREP{}.Private) // whether it accepts or rejects
)

const (
	maxRetryCount = 7
	permissiveLID = 0xFFFF
	hopLimit      = 64
	flowLabelMask = 1<<20 - 1
)

func transportCode(t bth.Transport) uint8 {
	if t == bth.UC {
		return 1
	}
	return 0
}

func (id *ID) pathMTU() bth.MTU {
	return max(min(id.m.port.PathMTU(id.hop), cmp.Or(id.settings.MTU, bth.MaxMTU)), bth.MinMTU)
}

// Connect asks the resolved peer for a connection, or on UD for its service's queue pair. Responded,
// Rejected or Unreachable follows; on UD, Established or Unreachable.
func (id *ID) Connect(p Params) error {
	if err := id.checkOffer(&p, MaxConnectData, MaxLookupData); err != nil {
		return err
	}
	return id.in(resolved, "connect", func(now clock.Instant) error {
		if id.remote.Addr().IsMulticast() {
			return refuse(syscall.EINVAL, "%v is a multicast group: join it instead", id.remote.Addr())
		}
		id.enrol()
		id.beginTransaction()
		id.qpn, id.retries, id.interval = p.QPN, maxRetries, wait(responseTimeout)
		a := &id.attributes
		a.MTU, a.Address.TrafficClass = id.pathMTU(), id.settings.TrafficClass
		a.Address.FlowLabel = (uint32(id.local.Port())*31 + uint32(id.remote.Port())) & flowLabelMask
		if id.transport == bth.UD {
			lookup := mad.SIDRREQ{RequestID: id.localID, PKey: bth.DefaultPKey, ServiceID: id.space.Service(id.remote.Port())}
			id.putPrivate(lookup.Private[:], p.Private)
			id.ask(reqSent, &lookup, now)
			return nil
		}
		id.interval += 2 * wait(packetLifetime)
		a.Retry, a.Timeout = min(p.Retry, maxRetryCount), ackTimeout(id.roundTrip(), ackDelay)
		id.ask(reqSent, id.request(&p), now)
		return nil
	})
}

// roundTrip returns the time that the path is taken to need. The peer's ACK time-out is that and our own
// delay. As in Linux the program's time-out stands for it, except 0, which means never only to a queue pair.
func (id *ID) roundTrip() uint8 {
	if id.settings.HasAckTimeout && id.settings.AckTimeout > 0 {
		return id.settings.AckTimeout
	}
	return packetLifetime + 1
}

func (id *ID) putPrivate(area, private []byte) {
	mad.IPHeader{Source: id.local, Destination: id.remote.Addr()}.Put(area)
	copy(area[mad.IPHeaderSize:], private)
}

func (id *ID) request(p *Params) *mad.REQ {
	a := &id.attributes
	req := &mad.REQ{
		LocalID: id.localID, ServiceID: id.space.Service(id.remote.Port()), GUID: id.m.guid,
		QPN: uint32(p.QPN), StartingPSN: uint32(a.ReceivePSN), Transport: transportCode(id.transport),
		ResponderResources: p.MaxDestRdAtomic, InitiatorDepth: p.MaxRdAtomic, FlowControl: p.FlowControl, SRQ: p.SRQ,
		RetryCount: a.Retry, RNRRetryCount: min(p.RNRRetry, maxRetryCount), AckTimeout: a.Timeout,
		RemoteTimeout: responseTimeout, LocalTimeout: responseTimeout, MaxRetries: maxRetries,
		PKey: bth.DefaultPKey, MTU: mad.MTUCode(a.MTU), LocalLID: permissiveLID, RemoteLID: permissiveLID,
		LocalGID: id.hop.Source, RemoteGID: id.hop.Destination,
		FlowLabel: a.Address.FlowLabel, TrafficClass: a.Address.TrafficClass, HopLimit: hopLimit,
	}
	id.putPrivate(req.Private[:], p.Private)
	return req
}

// Accept answers a request. The queue pair must be ready to receive, since data may overtake the peer's
// confirmation. Established follows, except on UD.
func (id *ID) Accept(p Params) error {
	if err := id.checkOffer(&p, MaxAcceptData, MaxServiceData); err != nil {
		return err
	}
	return id.in(reqReceived, "accept", func(now clock.Instant) error {
		a := &id.attributes
		if id.transport == bth.UD {
			a.QKey = cmp.Or(p.QKey, a.QKey)
			id.answerLookup(mad.SIDRREP{Status: uint8(mad.Found), QPN: uint32(p.QPN), QKey: a.QKey}, p.Private, now)
			return nil
		}
		id.qpn, id.received = p.QPN, id.m.port.Received(p.QPN)
		a.MaxRdAtomic, a.MaxDestRdAtomic = p.MaxRdAtomic, p.MaxDestRdAtomic
		rep := mad.REP{
			LocalID: id.localID, RemoteID: id.peerID, GUID: id.m.guid, QPN: uint32(p.QPN), StartingPSN: uint32(a.ReceivePSN),
			ResponderResources: p.MaxDestRdAtomic, InitiatorDepth: p.MaxRdAtomic, AckDelay: ackDelay,
			FlowControl: p.FlowControl, RNRRetryCount: min(p.RNRRetry, maxRetryCount), SRQ: p.SRQ,
		}
		copy(rep.Private[:], p.Private)
		id.ask(repSent, &rep, now)
		id.glance = firstGlance
		id.m.port.Timers().FireBy(&id.timer, now.Add(firstGlance))
		return nil
	})
}

func (id *ID) answerLookup(rep mad.SIDRREP, private []byte, now clock.Instant) {
	rep.RequestID, rep.ServiceID = id.peerID, id.service()
	copy(rep.Private[:], private)
	id.conclude(&rep, now)
}

// Reject refuses a request, or the peer's acceptance.
func (id *ID) Reject(private []byte) error {
	if err := id.checkOffer(&Params{Private: private}, MaxRejectData, MaxServiceData); err != nil {
		return err
	}
	return id.do(func(now clock.Instant) error {
		if id.state != reqReceived && id.state != repReceived && id.state != repSent {
			return id.wrongState("reject")
		}
		id.reject(mad.ByConsumer, private, now)
		return nil
	})
}

func (id *ID) reject(reason mad.Reason, private []byte, now clock.Instant) {
	id.m.counters.Rejected++
	if id.transport == bth.UD {
		id.answerLookup(mad.SIDRREP{Status: uint8(mad.Refused)}, private, now)
		return
	}
	rej := mad.REJ{LocalID: id.localID, RemoteID: id.peerID, Answers: mad.AnswersOther, Reason: uint16(reason)}
	switch id.state {
	case reqReceived:
		rej.Answers = mad.AnswersREQ
	case repReceived:
		rej.Answers = mad.AnswersREP
	}
	copy(rej.Private[:], private)
	id.conclude(&rej, now)
}

// Establish confirms the peer's acceptance, once the queue pair is ready. No event follows.
func (id *ID) Establish() error {
	return id.in(repReceived, "establish", func(now clock.Instant) error {
		id.m.counters.Established++
		id.enter(established, clock.Never)
		id.send(&mad.RTU{LocalID: id.localID, RemoteID: id.peerID}, now)
		return nil
	})
}

// Notify says that data has arrived on an accepted connection, which is as good as the peer's confirmation.
func (id *ID) Notify() error {
	return id.do(func(clock.Instant) error {
		switch id.state {
		case repSent:
			id.establishPassive()
			return nil
		case established:
			return refuse(syscall.EISCONN, "the connection is already established")
		}
		return id.wrongState("establish")
	})
}

func (id *ID) establishPassive() {
	id.m.counters.Established++
	id.unsent = false
	id.enter(established, clock.Never)
	id.report(Event{Kind: Established})
}

// Disconnect ends a connection, or confirms that the peer has. Move the queue pair to ERR first.
// Disconnected follows, unless it has come already.
func (id *ID) Disconnect() error {
	id.refreshHop()
	return id.do(func(now clock.Instant) error {
		if id.state < reqSent || id.transport == bth.UD {
			return id.wrongState("disconnect")
		}
		id.disconnect(now)
		return nil
	})
}

// refreshHop follows a next hop that has changed since the connection began, without waiting for one.
func (id *ID) refreshHop() {
	var hop route.Hop
	if id.in(established, "", func(clock.Instant) error { hop = id.hop; return nil }) != nil {
		return
	}
	expired, cancel := context.WithCancel(context.Background())
	cancel()
	if fresh, err := id.m.port.Resolve(expired, rdma.Address{Source: hop.Source, Destination: hop.Destination}); err == nil && fresh != hop {
		fresh.VLAN = cmp.Or(fresh.VLAN, hop.VLAN) // the peer's tag, on a VLAN that the host has no device for
		_ = id.do(func(clock.Instant) error { id.hop = fresh; return nil })
	}
}

func (id *ID) disconnect(now clock.Instant) {
	switch id.state {
	case established, repSent:
		id.beginTransaction()
		id.ask(dreqSent, &mad.DREQ{LocalID: id.localID, RemoteID: id.peerID, RemoteQPN: uint32(id.attributes.RemoteQPN)}, now)
	case dreqReceived:
		id.startTimeWait(now)
		id.send(&mad.DREP{LocalID: id.localID, RemoteID: id.peerID}, now)
	}
}

func (id *ID) reportDisconnected(status int32) {
	if !id.told {
		id.told = true
		id.m.counters.Disconnected++
		id.report(Event{Kind: Disconnected, Status: status})
	}
}
