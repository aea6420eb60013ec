package ibcm

import (
	"bytes"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/rdma"
)

func (m *Manager) takeREQ(a *arrival, req *mad.REQ) {
	if id := m.byPeerID[peerKey{address: a.back.Destination, guid: req.GUID, number: req.LocalID}]; id != nil {
		m.counters.Duplicates++
		switch id.state {
		case reqReceived:
			id.askForTime(mad.AnswersREQ)
		case repSent, timeWait:
			id.repeat(a.now, mad.KindREP, mad.KindREJ)
		}
		return
	}
	if m.holdIfEarly(a, req.ServiceID, req) {
		return
	}
	listener, header, reason := m.judgeREQ(a, req)
	if reason != 0 {
		rej := &m.scratch.rej
		*rej = mad.REJ{RemoteID: req.LocalID, Answers: mad.AnswersREQ, Reason: uint16(reason)}
		if reason == mad.BadMTU {
			rej.InfoLength, rej.Info[0] = 1, mad.MTUCode(m.port.PathMTU(a.back))<<4
		}
		m.answerStray(a, rej)
		return
	}
	id := m.admit(listener, a, header)
	if id == nil {
		return
	}
	id.meet(req.GUID, req.LocalID, req.QPN)
	id.interval, id.retries = wait(req.LocalTimeout), req.MaxRetries
	t := &id.attributes
	t.MTU, t.SendPSN, t.Timeout = mad.MTUOf(req.MTU), bth.PSN(req.StartingPSN), req.AckTimeout
	t.Retry, t.RNRRetry = req.RetryCount, req.RNRRetryCount
	t.MaxRdAtomic, t.MaxDestRdAtomic = min(req.ResponderResources, rdma.MaxRdAtomic), min(req.InitiatorDepth, rdma.MaxRdAtomic)
	t.Address.TrafficClass, t.Address.FlowLabel = req.TrafficClass, req.FlowLabel
	id.report(Event{Kind: Requested, Listener: listener, Params: Params{
		QPN: t.RemoteQPN, MaxRdAtomic: req.ResponderResources, MaxDestRdAtomic: req.InitiatorDepth, Retry: req.RetryCount,
		RNRRetry: req.RNRRetryCount, FlowControl: req.FlowControl, SRQ: req.SRQ,
		Private: bytes.Clone(req.Private[mad.IPHeaderSize:]),
	}})
}

// judgeREQ finds a request's listener, or counts and returns the reason to reject it.
func (m *Manager) judgeREQ(a *arrival, req *mad.REQ) (listener *ID, header mad.IPHeader, reason mad.Reason) {
	listener, header, reason = m.findListener(a, req.ServiceID, req.Private[:])
	switch mtu := mad.MTUOf(req.MTU); {
	case reason != 0:
		return nil, header, reason
	// A connection goes only to the address that asked, so nobody can aim a listener's data at a third host.
	case !bth.InDefaultPartition(req.PKey) || req.LocalGID != a.back.Destination || req.RemoteGID != a.back.Source:
		reason = mad.BadGID
	case be.Uint16(req.AlternatePath[:]) != 0:
		reason = mad.BadAlternatePath
	case listener.transport == bth.UD || req.Transport != transportCode(listener.transport):
		reason = mad.BadTransport
	case !mtu.Valid() || mtu > m.port.PathMTU(a.back):
		m.counters.BadMTU++
		if mtu.Valid() {
			rdma.Offer(m.refusals, mtuRefusal{peer: a.back.Destination, port: listener.local.Port(), theirs: mtu, ours: m.port.PathMTU(a.back)})
		}
		return nil, header, mad.BadMTU
	// Last, or a late copy of a refused REQ would end the connection that its successor made.
	case m.endStale(a, req.GUID, req.QPN):
		return nil, header, mad.Stale
	default:
		return listener, header, 0
	}
	m.counters.BadRequest++
	return nil, header, reason
}

func (m *Manager) findListener(a *arrival, service uint64, private []byte) (*ID, mad.IPHeader, mad.Reason) {
	header, sound := mad.ParseIPHeader(private)
	reason := mad.BadService
	for _, id := range m.ports[service] {
		if id.state != listening {
			continue
		}
		if !sound || header.Source.Addr() != a.back.Destination || !m.port.Owns(header.Destination) {
			m.counters.BadRequest++
			return nil, header, mad.ByConsumer
		}
		if covers(id.local.Addr(), &id.settings, header.Destination) || id.local.Addr().IsLoopback() && m.port.Owns(a.back.Destination) {
			return id, header, 0
		}
		reason = mad.ByConsumer // Linux's answer for a port that is open on another address
	}
	m.counters.NoListener++
	return nil, header, reason
}

// admit makes the ID for a request, unless the backlog is full. Then the peer will ask again.
func (m *Manager) admit(listener *ID, a *arrival, header mad.IPHeader) *ID {
	c := listener.client
	if listener.waiting >= listener.backlog || c.waiting >= MaxWaiting {
		m.counters.BacklogFull++
		return nil
	}
	m.counters.Requests++
	listener.waiting++
	c.waiting++
	id := listener.channel.newID(listener.space, listener.transport)
	id.listener, id.settings, id.hop, id.transaction = listener, listener.settings, a.back, a.transaction
	id.local, id.remote = netip.AddrPortFrom(header.Destination, listener.local.Port()), header.Source
	id.enrol()
	id.admitted = true
	m.early.guests[id.guest()]++
	id.enter(reqReceived, clock.Never)
	return id
}

func (m *Manager) takeSIDRREQ(a *arrival, req *mad.SIDRREQ) {
	if id := m.byPeerID[peerKey{address: a.back.Destination, number: req.RequestID, datagram: true}]; id != nil {
		m.counters.Duplicates++
		id.repeat(a.now, mad.KindSIDRREP)
		return
	}
	if m.holdIfEarly(a, req.ServiceID, req) {
		return
	}
	listener, header, reason := m.findListener(a, req.ServiceID, req.Private[:])
	if reason == 0 && (listener.transport != bth.UD || !bth.InDefaultPartition(req.PKey)) {
		m.counters.BadRequest++
		reason = mad.ByConsumer
	}
	if reason != 0 {
		rep := &m.scratch.sidrRep
		*rep = mad.SIDRREP{RequestID: req.RequestID, ServiceID: req.ServiceID, Status: uint8(mad.Refused)}
		if reason == mad.BadService {
			rep.Status = uint8(mad.NoService)
		}
		m.answerStray(a, rep)
		return
	}
	if id := m.admit(listener, a, header); id != nil {
		id.meet(0, req.RequestID, 0)
		id.attributes.MTU, id.attributes.Address.TrafficClass = id.pathMTU(), id.settings.TrafficClass
		id.report(Event{Kind: Requested, Listener: listener, Params: Params{Private: bytes.Clone(req.Private[mad.IPHeaderSize:])}})
	}
}
