package qp

import (
	"encoding/binary"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
)

// The parts of a FETH.
const (
	flushWholeRegion = 1 << 4
	flushPersistent  = 1 << 1
)

// admit executes a request that has a response of its own, and remembers the answer for duplicates.
func (q *QP) admit(p *bth.Packet) *violation {
	r := &q.resp
	need := rightFor(p.Opcode())
	switch {
	case r.message != 0:
		return badOrder
	case q.attributes.Access&need == 0:
		return notEnabled
	case r.unanswered >= q.attributes.MaxDestRdAtomic:
		return tooManyReads
	}
	a := answer{opcode: p.Opcode(), first: p.PSN(), packets: 1}
	var v *violation
	switch {
	case a.opcode == bth.AtomicWrite:
		v = q.atomicWrite(p)
	case len(p.Payload) != 0:
		v = badLength
	case a.opcode == bth.ReadRequest:
		v = q.checkRead(p.RETH())
		a.rest, a.packets = p.RETH(), q.attributes.MTU.Packets(p.RETH().Length)
	case a.opcode == bth.Flush:
		v = q.checkFlush(p)
	default:
		a.original, v = q.atomic(p)
	}
	if v != nil {
		return v
	}
	r.msn++
	r.expected, a.msn = r.expected.Add(a.packets), r.msn
	q.remember(a)
	return nil
}

func rightFor(op bth.Opcode) mr.Access {
	switch op {
	case bth.ReadRequest:
		return mr.RemoteRead
	case bth.AtomicWrite:
		return mr.RemoteWrite
	case bth.Flush:
		return mr.RemoteFlush
	default:
		return mr.RemoteAtomic
	}
}

func (q *QP) checkRead(reth bth.RETH) *violation {
	q.engine.Counters.RxReadRequests++
	switch {
	case reth.Length > bth.MaxMessage:
		return badLength
	case reth.Length == 0: // an empty READ's key and address are not checked
		return nil
	}
	_, v := q.reach(reth.RKey, reth.Addr, reth.Length, mr.RemoteRead)
	return v
}

// checkFlush is all that a FLUSH takes: earlier WRITEs are visible already, and no region is persistent.
func (q *QP) checkFlush(p *bth.Packet) *violation {
	reth := p.RETH()
	switch {
	case p.FETH()&flushPersistent != 0:
		return accessViolations[mr.ErrRights]
	case p.FETH()&flushWholeRegion != 0:
		if _, v := q.reach(reth.RKey, 0, 0, mr.RemoteFlush); v != accessViolations[mr.ErrBounds] {
			return v
		}
		return nil
	case reth.Length == 0:
		return nil
	}
	_, v := q.reach(reth.RKey, reth.Addr, reth.Length, mr.RemoteFlush)
	return v
}

func (q *QP) atomic(p *bth.Packet) (uint64, *violation) {
	eth := p.AtomicETH()
	add := p.Opcode() == bth.FetchAdd
	return q.updateWord(eth.RKey, eth.Addr, mr.RemoteAtomic, func(old uint64) uint64 {
		switch {
		case add:
			return old + eth.SwapOrAdd
		case old == eth.Compare:
			return eth.SwapOrAdd
		}
		return old
	})
}

func (q *QP) atomicWrite(p *bth.Packet) *violation {
	reth := p.RETH()
	if len(p.Payload) != 8 || reth.Length != 8 {
		return badLength
	}
	value := binary.NativeEndian.Uint64(p.Payload)
	_, v := q.updateWord(reth.RKey, reth.Addr, mr.RemoteWrite, func(uint64) uint64 { return value })
	return v
}

func (q *QP) updateWord(key mr.Key, addr uint64, need mr.Access, change func(uint64) uint64) (uint64, *violation) {
	q.engine.Counters.RxAtomicRequests++
	if addr%8 != 0 {
		return 0, misaligned
	}
	last := &q.resp.last
	if last.begun() {
		old, err := last.result()
		return old, backingFailed.unlessNotReady(err)
	}
	spans, v := q.reach(key, addr, 8, need)
	if v != nil {
		return 0, v
	}
	old, err := q.engine.Keys.Update(&spans[0], uint32(q.Number), change)
	return old, backingFailed.unlessNotReady(last.note(err))
}
