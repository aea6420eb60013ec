package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/rdma"
)

func (q *QP) report(kind rdma.EventKind, err error) {
	q.engine.Report(rdma.Event{Kind: kind, Number: uint32(q.Number), Err: err})
}

// mtuMismatch reports a payload that only another path MTU explains, and returns nil for any other.
func (q *QP) mtuMismatch(p *bth.Packet) error {
	size := bth.MTU(len(p.Payload))
	mismatch := rdma.MTUError{Ours: q.attributes.MTU, Fits: bth.MTUHolding(len(p.Payload))}
	tooLong := size > mismatch.Ours && mismatch.Fits != 0
	tooShort := size < mismatch.Ours && size.Valid() && !p.Traits.Any(bth.Ends)
	if !tooLong && !tooShort {
		return nil
	}
	q.engine.Counters.MTUMismatch++
	if !q.resp.toldMTU {
		q.resp.toldMTU = true
		q.report(rdma.MTUMismatch, mismatch)
	}
	return mismatch
}
