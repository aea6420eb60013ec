package nic

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/dcqcn"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// cnpClass is DSCP 48 with ECT(0), as a ConnectX sends its CNPs.
const cnpClass = 48<<2 | frame.ECT0

func (n *NIC) takeCNP(e *Endpoint) {
	n.counters.CNPHandled++
	e.Pacer.Notify(n.now, e.RoundTrip())
}

// noteMark owes the sender of a marked packet a CNP. A marked ACK earns none: slowing the peer's data
// would not thin its ACKs.
func (n *NIC) noteMark(e *Endpoint) {
	n.counters.ECNMarked++
	if n.now >= e.cnpAt && n.arrival.packet.Opcode() != bth.Acknowledge {
		e.cnpDue, e.cnpAt = true, n.now.Add(dcqcn.CNPInterval)
		n.queueAck(e)
	}
}

// noteDatagramMark answers at once, since a UD queue pair has no path to answer on later.
func (n *NIC) noteDatagramMark(e *Endpoint) {
	n.counters.ECNMarked++
	if n.now >= e.cnpAt && n.mayAnswerDatagram(e) {
		e.cnpAt = n.now.Add(dcqcn.CNPInterval)
		n.notifyDatagramSource()
	}
}

// mayAnswerDatagram reports whether the packet in hand can earn a CNP. A multicast cannot: every member would send one.
func (n *NIC) mayAnswerDatagram(e *Endpoint) bool {
	a := &n.arrival
	return !a.looped && !a.multicast && a.packet.Traits.Any(bth.HasDETH) && e.State() >= queue.ReadyToReceive &&
		a.packet.DETH().QKey == e.Attributes().QKey && !a.packet.DETH().SourceQP.Reserved()
}

// notifyDatagramSource sends a CNP back the way that the datagram in hand came.
func (n *NIC) notifyDatagramSource() (sent bool) {
	a := &n.arrival
	n.cnpPath = Path{marks: rdma.Marks{HopLimit: defaultTTL, Port: bth.Port}, hop: a.wayBack(), fromRoCEPort: n.wire.info.KernelHeaders}
	return n.notify(a.packet.DETH().SourceQP)
}

func (n *NIC) notifyPeer(e *Endpoint) (sent bool) {
	n.cnpPath = *e.path
	return n.notify(e.Attributes().RemoteQPN)
}

// notify sends a CNP along cnpPath. It tries once: if the link is full, the next mark or round asks again.
func (n *NIC) notify(sender bth.QPN) (sent bool) {
	n.cnpPath.marks.TrafficClass = cnpClass
	n.cnpPath.build()
	fields := bth.Fields{Opcode: bth.CNP, BECN: true, PKey: bth.DefaultPKey, DestQP: sender}
	fields.Append(n.cnp[:0])
	if n.framerFor(&n.cnpPath).send(&n.cnpPath, 1, n.cnp[:], nil, 0) != nil {
		return false
	}
	n.counters.CNPSent++
	return true
}
