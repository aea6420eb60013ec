package nic

import (
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
)

// Connection is what packets do not say about a connected queue pair, for a link that speaks in its name.
type Connection struct {
	// Path is new each time that the queue pair is connected.
	Path          *Path
	Local, Remote bth.QPN
	MTU           bth.MTU
	Ours, Theirs  qp.Progress
}

// Connections is the part of a NIC that finds them.
type Connections interface {
	Connection(local bth.QPN) (Connection, bool)
	ConnectionTo(peer netip.Addr, remote bth.QPN) (Connection, bool)
}

// Connection describes a queue pair, if it is connected and has not failed.
func (n *NIC) Connection(number bth.QPN) (c Connection, ok bool) {
	e := n.Endpoint(number)
	if e == nil || e.path == nil || e.State() == queue.Error {
		return c, false
	}
	c = Connection{Path: e.path, Local: number, Remote: e.Attributes().RemoteQPN, MTU: e.MTU()}
	c.Ours, c.Theirs = e.Progress()
	return c, true
}

// ConnectionTo searches every queue pair for the one that is connected to a peer's.
func (n *NIC) ConnectionTo(peer netip.Addr, remote bth.QPN) (Connection, bool) {
	for _, e := range n.Endpoints() {
		if c, ok := n.Connection(e.Number); ok && c.Joins(peer, remote) {
			return c, true
		}
	}
	return Connection{}, false
}

// Joins reports whether the connection's other end is that queue pair.
func (c *Connection) Joins(peer netip.Addr, remote bth.QPN) bool {
	return c.Remote == remote && c.Path.hop.Destination == peer
}

// Headers returns those of a packet to the peer or, if inbound, of one from it. See frame.Network.Complete.
func (c *Connection) Headers(opcode bth.Opcode, inbound bool) frame.Headers {
	p := *c.Path
	if opcode == bth.CNP {
		p.marks.TrafficClass = cnpClass
	}
	if hop := &p.hop; inbound {
		hop.Source, hop.Destination, hop.SourceMAC, hop.NextMAC = hop.Destination, hop.Source, hop.NextMAC, hop.SourceMAC
		p.marks.Port = bth.Port
	}
	p.build()
	return p.header[:p.size]
}
