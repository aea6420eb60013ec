package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// execute checks and places a SEND or WRITE packet, or a run. After a violation the message stands as it was.
func (q *QP) execute(a *Arrival) *violation {
	r := &q.resp
	kind := a.Traits & (bth.IsSend | bth.IsWrite)
	starts, ends := a.Traits.Any(bth.Starts), a.Traits.Any(bth.Ends)
	if q.AdoptMTU && starts && !ends && bth.MTU(len(a.Payload)).Valid() {
		q.attributes.MTU = min(q.attributes.MTU, bth.MTU(len(a.Payload)))
	}
	size, mtu := len(a.Payload), int(q.attributes.MTU)
	switch {
	case starts && r.message != 0, !starts && r.message != kind:
		return badOrder
	case kind == bth.IsWrite && q.attributes.Access&mr.RemoteWrite == 0:
		return notEnabled
	case size > mtu, !ends && size != mtu, !starts && size == 0:
		if err := q.mtuMismatch(&a.Packet); err != nil {
			return badLength.because(err)
		}
		return badLength
	}
	if starts {
		r.offset = 0
	}
	var v *violation
	if kind == bth.IsWrite {
		v = q.executeWrite(a, starts, ends)
	} else {
		v = q.executeSend(a)
	}
	if a.Count > 1 && (v == badLength || v == receiveTooSmall) { // a later packet of the run may be to blame
		a.Count = 1
		return q.execute(a)
	}
	if v != nil {
		return v
	}
	q.Stats.ReceivedBytes += uint64(a.length())
	r.message, r.offset = kind, r.offset+a.length()
	if ends {
		q.finishMessage(&a.Packet)
	}
	return nil
}

func (q *QP) executeWrite(a *Arrival, starts, ends bool) *violation {
	r := &q.resp
	if a.Traits.Any(bth.HasImmDt) && !q.holdReceive() {
		return notReady
	}
	if starts {
		r.target = a.RETH()
	}
	size, left := a.length(), r.target.Length-r.offset
	switch {
	case r.target.Length > bth.MaxMessage, ends && size != left, !ends && size >= left:
		return badLength
	case size == 0: // an empty WRITE's key and address are not checked
		return nil
	case r.last.begun(): // the program may have seen it, and given up the key
		_, err := r.last.result()
		return backingFailed.unlessNotReady(err)
	}
	// The whole rest is checked, so that a WRITE that overruns places nothing.
	spans, v := q.reach(r.target.RKey, r.target.Addr+uint64(r.offset), left, mr.RemoteWrite)
	if v != nil {
		return v
	}
	return backingFailed.unlessNotReady(r.last.note(q.place(spans, a)))
}

// reach checks a peer's key, and returns the range as one span. It lasts until the next call.
func (q *QP) reach(key mr.Key, addr uint64, length uint32, need mr.Access) ([]mr.Span, *violation) {
	if err := q.engine.Keys.Resolve(q.user(), q.ownKey(key), addr, uint64(length), need, &q.engine.spans[0]); err != nil {
		q.resp.refused = refusedAccess{err, bth.RETH{Addr: addr, RKey: key, Length: length}}
		return nil, accessViolations[err]
	}
	return q.engine.spans[:1], nil
}

func (q *QP) ownKey(peers mr.Key) mr.Key {
	if q.Intake.Key != 0 && peers == q.Intake.PeerKey {
		return q.Intake.Key
	}
	return peers
}

func (q *QP) executeSend(a *Arrival) *violation {
	r := &q.resp
	if !q.holdReceive() {
		return notReady
	}
	if uint64(r.offset)+uint64(a.length()) > min(totalLength(r.segments), bth.MaxMessage) {
		return receiveTooSmall
	}
	whole := a.Traits.Any(bth.Starts) && a.Traits.Any(bth.Ends)
	if !whole || !q.attach(nil, a.Payload) {
		if v := q.fill(r.offset, a); v != nil {
			return v
		}
	}
	if a.Traits.Any(bth.HasIETH) && q.engine.Keys.Invalidate(q.user(), a.InvalidateKey(), true) != nil {
		return badInvalidate
	}
	return nil
}

func (q *QP) receiver() mr.User { return mr.User{Domain: q.Receives.Domain, QPN: uint32(q.Number)} }

// fill places an arrival in the held receive.
func (q *QP) fill(offset uint32, a *Arrival) *violation {
	return badReceive.unlessNotReady(q.scatter(q.receiver(), q.resp.segments, offset, a, &q.resp.last))
}

func (q *QP) finishMessage(p *bth.Packet) {
	r := &q.resp
	r.message = 0
	r.msn++
	if p.Traits.Any(bth.IsSend) {
		q.engine.Counters.RxSendRequests++
		q.deliver(&queue.Completion{Kind: queue.KindReceive, Length: r.offset}, p)
		return
	}
	q.engine.Counters.RxWriteRequests++
	if p.Traits.Any(bth.HasImmDt) {
		q.deliver(&queue.Completion{Kind: queue.KindReceiveWriteImm, Length: r.offset}, p)
	}
}

// deliver completes the held receive with what the message's last packet carries.
func (q *QP) deliver(c *queue.Completion, last *bth.Packet) {
	switch {
	case last.Traits.Any(bth.HasImmDt):
		c.Flags, c.Immediate = c.Flags|queue.WithImmediate, last.Immediate()
	case last.Traits.Any(bth.HasIETH):
		c.Flags, c.Immediate = c.Flags|queue.WithInvalidate, last.InvalidateKey()
	}
	q.completeReceive(c, last.Solicited())
}

// holdReceive takes a receive for the message, unless it has one, and reports whether it has one now.
func (q *QP) holdReceive() bool {
	r, from := &q.resp, q.Receives
	if r.holding {
		return true
	}
	r.receiveID, r.segments, r.holding = from.Queue.Take(r.segments[:0])
	if r.holding && from.Limit > 0 && from.Queue.Len() < from.Limit {
		from.Limit = 0
		q.engine.Report(rdma.Event{Kind: rdma.SRQLimit, Number: from.Shared})
	}
	return r.holding
}

func (q *QP) completeReceive(c *queue.Completion, solicited bool) {
	if q.resp.attached && c.Status == queue.Success {
		c.HasPayload = 1
	}
	q.resp.holding, q.resp.attached = false, false
	c.ID, c.QPN = q.resp.receiveID, uint32(q.Number)
	switch c.Status {
	case queue.Success:
	case queue.Flushed:
		q.engine.Counters.RespCQEFlushError++
	default:
		q.engine.Counters.RespCQEError++
	}
	if !q.ReceiveCQ.push(c, solicited) {
		q.lostCQ = true
	}
}
