package nic

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

const (
	// managementQPN is the queue pair on which connection managers talk.
	managementQPN  bth.QPN = 1
	managementQKey uint32  = 0x80010000
)

// management is queue pair 1. It has no rings: its few datagrams go straight to and from the agent.
type management struct {
	agent   rdma.Agent
	psn     bth.PSN
	path    Path
	headers [bth.MaxHeaders]byte
	payload [1]mr.Span
}

// SetAgent opens queue pair 1, or closes it with nil.
func (n *NIC) SetAgent(agent rdma.Agent) { n.management.agent = agent }

// HasAgent reports whether queue pair 1 is open.
func (n *NIC) HasAgent() bool { return n.management.agent != nil }

// Now returns the time of the latest step.
func (n *NIC) Now() clock.Instant { return n.now }

// Endpoint returns the queue pair with a number, or nil.
func (n *NIC) Endpoint(number bth.QPN) *Endpoint { return n.endpoints[number] }

// receiveUnclaimed takes a sound packet whose destination is no ordinary queue pair.
func (n *NIC) receiveUnclaimed() drop.Reason {
	a := &n.arrival
	p := &a.packet
	switch {
	case p.DestQP() != managementQPN || n.management.agent == nil:
		return drop.UnknownQP
	case p.Opcode() != bth.SendOnly.On(bth.UD):
		return drop.WrongTransport
	case p.DETH().QKey != managementQKey:
		return drop.WrongQKey
	// Any program can address queue pair 1 from its own, but only a connection manager sends from it.
	case p.DETH().SourceQP != managementQPN, a.looped != n.ours[a.source]:
		return drop.WrongPeer
	}
	n.management.agent(a.wayBack(), p.Payload, n.now)
	return drop.None
}

// SendManagement sends a datagram from queue pair 1 to another, and reports whether the link had room.
func (n *NIC) SendManagement(hop route.Hop, marks rdma.Marks, payload []byte) bool {
	m := &n.management
	marks.HopLimit, marks.Port = defaultTTL, bth.Port
	m.path = Path{marks: marks, flow: marks.FlowLabel}
	n.Reroute(&m.path, hop)
	fields := bth.Fields{Opcode: bth.SendOnly.On(bth.UD), MigReq: true, PKey: bth.DefaultPKey, DestQP: managementQPN, PSN: m.psn}
	headers := bth.DETH{QKey: managementQKey, SourceQP: managementQPN}.Append(fields.Append(m.headers[:0]))
	m.psn, m.payload[0] = m.psn.Add(1), mr.SpanOf(payload)
	return n.framerFor(&m.path).send(&m.path, 1, headers, m.payload[:], len(payload)) == nil
}
