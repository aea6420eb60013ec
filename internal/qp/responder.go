package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/queue"
)

// responder executes the peer's requests in PSN order.
type responder struct {
	expected bth.PSN
	newest   bth.PSN // the last SEND or WRITE packet executed
	msn      uint32
	quiet    bool // a NAK has named the expected PSN; later ones are dropped in silence
	dying    bool // a fatal NAK is waiting for its turn
	toldMTU  bool

	// The message in progress.
	message bth.Traits // IsSend, IsWrite or none
	offset  uint32
	target  bth.RETH

	// The receive that the message fills. On UC and UD it outlives a dropped message.
	holding   bool
	receiveID uint64
	segments  []queue.Segment

	replies
}

func (r *responder) start(first bth.PSN) { r.expected, r.newest = first, first.Prev() }

// PacketsToCome returns how many whole packets the WRITE in progress has announced and not yet brought.
func (q *QP) PacketsToCome() int {
	r := &q.resp
	if r.message != bth.IsWrite {
		return 0
	}
	return int((r.target.Length - r.offset) / uint32(q.attributes.MTU))
}

// Discards reports, and counts, a packet of the burst that follows a gap. The caller may then skip its ICRC.
func (q *QP) Discards(p *bth.Packet) bool {
	r := &q.resp
	if !r.quiet || p.Traits.Any(bth.IsResponse) || p.Opcode().Transport() != bth.RC || p.PSN().Sub(r.expected) <= 0 {
		return false
	}
	q.engine.Counters.OutOfSequence++
	return true
}

func (q *QP) takeReliable(p *bth.Packet) {
	r := &q.resp
	psn := p.PSN()
	switch ahead := psn.Sub(r.expected); {
	case ahead > 0:
		// A gap earns one NAK. More would each restart the sender.
		q.engine.Counters.OutOfSequence++
		if !r.quiet {
			r.quiet = true
			r.queueAck(bth.NakSequence, r.expected)
		}
		return
	case ahead < 0:
		q.takeDuplicate(p)
		return
	}

	if r.quiet {
		r.quiet = false
		if r.ackDue { // the packet has overtaken its own NAK, which still stood for an ACK
			r.queueAck(bth.Ack, r.newest)
		}
	}
	if !p.Traits.Any(bth.IsSend | bth.IsWrite) {
		if v := q.admit(p); v != nil {
			q.refuse(v, p.Traits, psn)
		}
		return
	}
	if v := q.execute(p); v != nil {
		q.refuse(v, p.Traits, psn)
		return
	}
	r.expected, r.newest = psn.Add(1), psn
	if p.AckReq() || r.ackDue {
		r.queueAck(bth.Ack, psn)
	}
}

func (q *QP) takeDuplicate(p *bth.Packet) {
	r := &q.resp
	q.engine.Counters.DuplicateRequest++
	switch {
	case !p.Traits.Any(bth.IsSend | bth.IsWrite):
		if !q.replay(p) {
			q.engine.Counters.ForgottenRequest++
		}
	case !r.ackDue:
		// Not the newest PSN of all: Soft-RoCE completes a READ, without data, on an ACK that bears its PSN.
		r.queueAck(bth.Ack, r.newest)
	}
}

// refuse answers an RC request with a NAK. All but the RNR NAK end the queue pair once they have left.
func (q *QP) refuse(v *violation, traits bth.Traits, psn bth.PSN) {
	r := &q.resp
	v.count(&q.engine.Counters)
	if v == noReceive {
		r.quiet = true
		r.queueAck(bth.RNRNak(q.attributes.RNRTimer), psn)
		return
	}
	r.dying, q.failure = true, v
	r.queueAck(v.nak, psn)
	switch {
	case v.nak == bth.NakRemoteAccess && traits.Any(bth.HasImmDt) && (r.holding || q.takeReceive()):
		q.completeReceive(&queue.Completion{Kind: queue.KindReceiveWriteImm, Status: queue.LocalAccessError}, false)
	case r.holding && v.status != queue.Success:
		q.completeReceive(&queue.Completion{Kind: queue.KindReceive, Status: v.status}, false)
	default:
		q.report(v.event(), v)
	}
}

func (q *QP) takeUnreliable(p *bth.Packet) {
	r := &q.resp
	counters := &q.engine.Counters
	inOrder := p.PSN() == r.expected
	r.expected = p.PSN().Add(1)
	if !inOrder {
		counters.OutOfSequence++
	}
	switch {
	case p.Traits.Any(bth.Starts): // whatever its PSN
		r.message = 0
	case !inOrder || r.message == 0:
		r.message = 0
		counters.AbandonedMessagePackets++
		return
	}
	if v := q.execute(p); v != nil {
		r.message = 0
		q.dropMessage(v)
	}
}

// dropMessage is UC's and UD's answer to a violation. Only a fault of our own ends the queue pair.
func (q *QP) dropMessage(v *violation) {
	v.count(&q.engine.Counters)
	if v.status == queue.LocalProtectionError {
		q.completeReceive(&queue.Completion{Kind: queue.KindReceive, Status: v.status}, false)
		q.enterError(v)
	}
}

// GRHSize is the room for the network header at the start of a UD receive.
const GRHSize = 40

func (q *QP) takeDatagram(p *bth.Packet, ipHeader []byte) {
	deth := p.DETH()
	if deth.QKey != q.attributes.QKey {
		q.engine.Counters.WrongQKey++
		return
	}
	if v := q.placeDatagram(p.Payload, ipHeader); v != nil {
		q.dropMessage(v)
		return
	}
	q.engine.Counters.RxSendRequests++
	q.Stats.ReceivedBytes += uint64(len(p.Payload))
	c := queue.Completion{
		Kind: queue.KindReceive, Flags: queue.WithGRH, Length: uint32(GRHSize + len(p.Payload)),
		SourceQPN: uint32(deth.SourceQP), OverIPv6: len(ipHeader) == GRHSize,
	}
	q.deliver(&c, p)
}

func (q *QP) placeDatagram(payload, ipHeader []byte) *violation {
	switch {
	case len(payload) > int(q.attributes.MTU):
		return badLength
	case !q.resp.holding && !q.takeReceive():
		return noReceive
	case uint64(GRHSize+len(payload)) > totalLength(q.resp.segments):
		return receiveTooSmall
	}
	grh := q.engine.headers[:GRHSize]
	clear(grh)
	copy(grh[GRHSize-len(ipHeader):], ipHeader) // an IPv4 header takes the second half
	if v := q.fill(0, grh, false); v != nil {
		return v
	}
	return q.fill(GRHSize, payload, true)
}
