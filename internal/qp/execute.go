package qp

import (
	"errors"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

// execute checks and places one SEND or WRITE packet. After a violation the message stands as it was.
func (q *QP) execute(p *bth.Packet) *violation {
	r := &q.resp
	kind := p.Traits & (bth.IsSend | bth.IsWrite)
	starts, ends := p.Traits.Any(bth.Starts), p.Traits.Any(bth.Ends)
	if q.AdoptMTU && starts && !ends && bth.MTU(len(p.Payload)).Valid() {
		q.attributes.MTU = min(q.attributes.MTU, bth.MTU(len(p.Payload)))
	}
	size, mtu := len(p.Payload), int(q.attributes.MTU)
	switch {
	case starts && r.message != 0, !starts && r.message != kind:
		return badOrder
	case kind == bth.IsWrite && q.attributes.Access&mr.RemoteWrite == 0:
		return notEnabled
	case size > mtu, !ends && size != mtu, !starts && size == 0:
		if err := q.mtuMismatch(p); err != nil {
			return badLength.because(err)
		}
		return badLength
	}
	if starts {
		r.offset = 0
	}
	var v *violation
	if kind == bth.IsWrite {
		v = q.executeWrite(p, starts, ends)
	} else {
		v = q.executeSend(p, ends)
	}
	if v != nil {
		return v
	}
	q.Stats.ReceivedBytes += uint64(size)
	r.message, r.offset = kind, r.offset+uint32(size)
	if ends {
		q.finishMessage(p)
	}
	return nil
}

func (q *QP) executeWrite(p *bth.Packet, starts, ends bool) *violation {
	r := &q.resp
	if p.Traits.Any(bth.HasImmDt) && !r.holding && !q.takeReceive() {
		return noReceive
	}
	if starts {
		r.target = p.RETH()
	}
	size, left := uint32(len(p.Payload)), r.target.Length-r.offset
	switch {
	case r.target.Length > bth.MaxMessage, ends && size != left, !ends && size >= left:
		return badLength
	case size == 0: // an empty WRITE's key and address are not checked
		return nil
	}
	// The first packet checks the whole range, so that a WRITE that overruns places nothing.
	span := &q.engine.spans[0]
	if starts && !ends {
		if v := q.reach(r.target.RKey, r.target.Addr, left, mr.RemoteWrite); v != nil {
			return v
		}
	}
	if v := q.reach(r.target.RKey, r.target.Addr+uint64(r.offset), size, mr.RemoteWrite); v != nil {
		return v
	}
	if err := span.Write(p.Payload, ends); err != nil {
		if errors.Is(err, mr.ErrBusy) {
			return noReceive
		}
		return backingFailed.because(err)
	}
	return nil
}

// reach checks a peer's key and leaves the range in the engine's first span.
func (q *QP) reach(key mr.Key, addr uint64, length uint32, need mr.Access) *violation {
	if err := q.engine.Keys.Resolve(q.user(), key, addr, uint64(length), need, &q.engine.spans[0]); err != nil {
		return accessViolations[err]
	}
	return nil
}

func (q *QP) executeSend(p *bth.Packet, ends bool) *violation {
	r := &q.resp
	if !r.holding && !q.takeReceive() {
		return noReceive
	}
	if uint64(r.offset)+uint64(len(p.Payload)) > min(totalLength(r.segments), bth.MaxMessage) {
		return receiveTooSmall
	}
	if v := q.fill(r.offset, p.Payload, ends); v != nil {
		return v
	}
	if p.Traits.Any(bth.HasIETH) && q.engine.Keys.Invalidate(q.user(), p.InvalidateKey(), true) != nil {
		return badInvalidate
	}
	return nil
}

// fill places bytes in the held receive.
func (q *QP) fill(offset uint32, payload []byte, ends bool) *violation {
	owner := mr.User{Domain: q.Receives.Domain, QPN: uint32(q.Number)}
	if err := q.engine.scatter(owner, q.resp.segments, offset, payload, ends); err != nil {
		return badReceive.because(err)
	}
	return nil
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

func (q *QP) takeReceive() bool {
	r, from := &q.resp, q.Receives
	r.receiveID, r.segments, r.holding = from.Queue.Take(r.segments[:0])
	if r.holding && from.Limit > 0 && from.Queue.Len() < from.Limit {
		from.Limit = 0
		q.engine.Report(Event{Kind: SRQLimit, Number: from.Shared})
	}
	return r.holding
}

func (q *QP) completeReceive(c *queue.Completion, solicited bool) {
	q.resp.holding = false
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
