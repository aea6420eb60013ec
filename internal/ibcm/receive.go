package ibcm

import (
	"bytes"
	"encoding/binary"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

var be = binary.BigEndian

// arrival is how the message in hand came.
type arrival struct {
	back        route.Hop
	transaction uint64
	now         clock.Instant
	waited      bool // for a listener
}

// scratch holds the message in hand and its answer, so that a flood allocates nothing.
type scratch struct {
	req     mad.REQ
	mra     mad.MRA
	rej     mad.REJ
	rep     mad.REP
	rtu     mad.RTU
	dreq    mad.DREQ
	drep    mad.DREP
	sidrReq mad.SIDRREQ
	sidrRep mad.SIDRREP
	out     mad.Datagram
}

func read[M mad.Message](d *mad.Datagram, into M) M {
	d.Read(into)
	return into
}

func (m *Manager) receive(back route.Hop, payload []byte, now clock.Instant) {
	m.counters.Received++
	d, err := mad.Parse(payload)
	if err != nil || m.closed {
		m.counters.Malformed++
		return
	}
	m.take(&arrival{back: back, transaction: d.Transaction(), now: now}, d)
}

func (m *Manager) take(a *arrival, d *mad.Datagram) {
	s, matched := &m.scratch, true
	switch d.Kind() {
	case mad.KindREQ:
		m.takeREQ(a, read(d, &s.req))
	case mad.KindSIDRREQ:
		m.takeSIDRREQ(a, read(d, &s.sidrReq))
	case mad.KindMRA:
		matched = m.takeMRA(a, read(d, &s.mra))
	case mad.KindREJ:
		matched = m.takeREJ(a, read(d, &s.rej))
	case mad.KindREP:
		matched = m.takeREP(a, read(d, &s.rep))
	case mad.KindRTU:
		matched = m.takeRTU(a, read(d, &s.rtu))
	case mad.KindDREQ:
		matched = m.takeDREQ(a, read(d, &s.dreq))
	case mad.KindDREP:
		matched = m.takeDREP(a, read(d, &s.drep))
	case mad.KindSIDRREP:
		matched = m.takeSIDRREP(a, read(d, &s.sidrRep))
	}
	if !matched {
		m.counters.Unmatched++
	}
}

// addressee returns the ID that a message names, if it comes from that ID's peer.
func (m *Manager) addressee(a *arrival, localID uint32, datagram bool) *ID {
	id := m.byLocalID[localID]
	if id == nil || id.hop.Destination != a.back.Destination || (id.transport == bth.UD) != datagram {
		return nil
	}
	return id
}

// connection is addressee for a message that must also bear the peer's ID.
func (m *Manager) connection(a *arrival, localID, peerID uint32) *ID {
	if id := m.addressee(a, localID, false); id != nil && id.agreed && id.peerID == peerID {
		return id
	}
	return nil
}

func (m *Manager) takeMRA(a *arrival, mra *mad.MRA) bool {
	id := m.addressee(a, mra.RemoteID, false)
	switch {
	case id == nil, (id.state != reqSent || mra.Answers != mad.AnswersREQ) && (id.state != repSent || mra.Answers != mad.AnswersREP):
		return false
	case id.extended:
		m.counters.Duplicates++
	default:
		id.extended, id.deadline = true, a.now.Add(wait(mra.ServiceTimeout)+wait(id.attributes.Timeout))
		m.port.Timers().FireBy(&id.timer, id.deadline)
	}
	return true
}

func (m *Manager) takeREP(a *arrival, rep *mad.REP) bool {
	id := m.addressee(a, rep.RemoteID, false)
	switch {
	case id == nil:
		return false
	case id.state != reqSent:
		if id.agreed && id.peerID != rep.LocalID {
			return false
		}
		m.counters.Duplicates++
		if id.state == repReceived {
			id.askForTime(mad.AnswersREP)
		}
		id.repeat(a.now, mad.KindRTU, mad.KindREJ)
		return true
	case m.byPeerID[peerKey{address: a.back.Destination, guid: rep.GUID, number: rep.LocalID}] != nil:
		return false
	case m.endStale(a, rep.GUID, rep.QPN):
		id.report(Event{Kind: Rejected, Status: int32(mad.Stale)})
		id.conclude(&mad.REJ{LocalID: id.localID, RemoteID: rep.LocalID, Answers: mad.AnswersREP, Reason: uint16(mad.Stale)}, a.now)
		return true
	}
	id.meet(rep.GUID, rep.LocalID, rep.QPN)
	t := &id.attributes
	t.SendPSN, t.RNRRetry, t.Timeout = bth.PSN(rep.StartingPSN), rep.RNRRetryCount, ackTimeout(id.roundTrip(), rep.AckDelay)
	t.MaxRdAtomic, t.MaxDestRdAtomic = min(rep.ResponderResources, rdma.MaxRdAtomic), min(rep.InitiatorDepth, rdma.MaxRdAtomic)
	id.unsent = false
	id.enter(repReceived, clock.Never)
	id.report(Event{Kind: Responded, Params: Params{
		QPN: t.RemoteQPN, MaxRdAtomic: rep.ResponderResources, MaxDestRdAtomic: rep.InitiatorDepth, RNRRetry: rep.RNRRetryCount,
		FlowControl: rep.FlowControl, SRQ: rep.SRQ, Private: bytes.Clone(rep.Private[:]),
	}})
	return true
}

// endStale reports whether a connection still uses a queue pair that the peer offers anew, as after the
// peer's restart, and disconnects it.
func (m *Manager) endStale(a *arrival, guid uint64, qpn uint32) bool {
	old := m.byPeerQPN[peerKey{address: a.back.Destination, guid: guid, number: qpn}]
	switch {
	case old == nil:
		return false
	case old.state == dreqSent || old.state == dreqReceived: // it is ending, and the peer may know that before we do
		old.leave(m.byPeerQPN, qpn)
		return false
	case old.state == established:
		old.disconnect(a.now)
	default:
		old.report(Event{Kind: Rejected, Status: int32(mad.Stale)})
		old.reject(mad.Stale, nil, a.now)
	}
	m.counters.Stale++
	return true
}

func (m *Manager) takeRTU(a *arrival, rtu *mad.RTU) bool {
	id := m.connection(a, rtu.RemoteID, rtu.LocalID)
	if id == nil {
		return false
	}
	if id.state == repSent {
		id.establishPassive()
	} else {
		m.counters.Duplicates++
	}
	return true
}

func (m *Manager) takeREJ(a *arrival, rej *mad.REJ) bool {
	id := m.addressee(a, rej.RemoteID, false)
	if id == nil && mad.Reason(rej.Reason) == mad.Timeout {
		id = m.byPeerID[peerKey{address: a.back.Destination, guid: be.Uint64(rej.Info[:]), number: rej.LocalID}]
	}
	switch {
	case id == nil || id.agreed && rej.LocalID != id.peerID:
		return false
	case id.state == timeWait:
		m.counters.Duplicates++
		return true
	case id.state == reqSent && mad.Reason(rej.Reason) == mad.BadMTU && id.attributes.MTU > bth.MinMTU:
		id.askWithSmallerMTU(a.now)
		return true
	case id.state == dreqSent || id.state == dreqReceived:
		id.reportDisconnected(0)
	default:
		m.counters.RejectedByPeer++
		id.report(Event{Kind: Rejected, Status: int32(rej.Reason), Params: Params{Private: bytes.Clone(rej.Private[:])}})
	}
	id.unsent, id.last = false, nil
	id.startTimeWait(a.now)
	return true
}

// askWithSmallerMTU spares the program a refusal: its queue pair has no path MTU before the REP.
func (id *ID) askWithSmallerMTU(now clock.Instant) {
	req := read(id.last, new(mad.REQ))
	id.enrol()
	id.beginTransaction()
	id.attributes.MTU /= 2
	req.LocalID, req.MTU = id.localID, mad.MTUCode(id.attributes.MTU)
	id.ask(reqSent, req, now)
}

func (m *Manager) takeDREQ(a *arrival, dreq *mad.DREQ) bool {
	id := m.connection(a, dreq.RemoteID, dreq.LocalID)
	switch {
	case id == nil || id.state == timeWait:
		m.scratch.drep = mad.DREP{LocalID: dreq.RemoteID, RemoteID: dreq.LocalID}
		m.answerStray(a, &m.scratch.drep)
		if id != nil {
			m.counters.Duplicates++
		}
		return id != nil
	case bth.QPN(dreq.RemoteQPN) != id.qpn || id.state == reqReceived:
		return false
	case id.state == dreqReceived:
		m.counters.Duplicates++
		return true
	case id.state == repSent: // the peer had the REP, so only its RTU is missing
		id.establishPassive()
	}
	// The DREP tells the peer that our queue pair has stopped, so it waits for the program.
	stopped := id.state == dreqSent
	id.transaction, id.unsent, id.last = a.transaction, false, nil
	id.enter(dreqReceived, clock.Never)
	id.reportDisconnected(0)
	if stopped {
		id.disconnect(a.now)
	}
	return true
}

func (m *Manager) takeDREP(a *arrival, drep *mad.DREP) bool {
	id := m.connection(a, drep.RemoteID, drep.LocalID)
	switch {
	case id != nil && id.state == timeWait: // both ends disconnected at once
		m.counters.Duplicates++
	case id != nil && id.state == dreqSent:
		id.unsent = false
		id.reportDisconnected(0)
		id.startTimeWait(a.now)
	default:
		return false
	}
	return true
}

func (m *Manager) takeSIDRREP(a *arrival, rep *mad.SIDRREP) bool {
	id := m.addressee(a, rep.RequestID, true)
	if id == nil || id.state != reqSent {
		return false
	}
	e := Event{Kind: Established, Params: Params{QPN: bth.QPN(rep.QPN), QKey: rep.QKey, Private: bytes.Clone(rep.Private[:])}}
	if mad.Status(rep.Status) == mad.Found {
		id.attributes.RemoteQPN, id.attributes.QKey, id.agreed = e.Params.QPN, rep.QKey, true
	} else {
		m.counters.RejectedByPeer++
		e.Kind, e.Status = Unreachable, int32(rep.Status)
	}
	id.report(e)
	id.forget()
	return true
}
