package nic

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/dcqcn"
)

// cnpClass is DSCP 48 with ECT(0), as a ConnectX sends its CNPs.
const cnpClass = 48<<2 | ecnCapable

func (n *NIC) takeCNP(e *Endpoint) {
	n.counters.CNPHandled++
	e.Pacer.Notify(n.now)
}

// noteMark owes the sender of a marked packet a CNP. A marked ACK earns none: slowing the peer's data
// would not thin its ACKs.
func (n *NIC) noteMark(e *Endpoint) {
	n.counters.ECNMarked++
	if n.now >= e.cnpAt && n.arrival.packet.Opcode() != bth.Acknowledge {
		e.cnpDue, e.cnpAt = true, n.now.Add(dcqcn.CNPInterval)
	}
}

// sendCNP tries once: if the link is full, the next mark asks again.
func (n *NIC) sendCNP(e *Endpoint) {
	e.cnpDue = false
	n.cnpPath = *e.path
	n.cnpPath.marks.TrafficClass = cnpClass
	n.cnpPath.build()
	fields := bth.Fields{Opcode: bth.CNP, BECN: true, PKey: bth.DefaultPKey, DestQP: e.Attributes().RemoteQPN}
	fields.Append(n.cnp[:0])
	if n.wire.send(&n.cnpPath, 1, n.cnp[:], nil, 0) == nil {
		n.counters.CNPSent++
	}
}
