package qp

import (
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

// attach puts a whole small message beside the held receive's completion, if its buffer would take a system call to
// reach, and reports whether it did. The program copies it when it polls.
func (q *QP) attach(grh, data []byte) bool {
	cq, length := q.ReceiveCQ, len(grh)+len(data)
	if length > queue.MaxPayload || !cq.Queue.HasPayloads() {
		return false
	}
	spans, err := q.engine.resolve(q.receiver(), q.resp.segments, 0, uint32(length), mr.LocalWrite)
	if err != nil || len(spans) != 1 {
		return false
	}
	process, ok := spans[0].Backing.(mr.ProcessBacking)
	if !ok || process.OnDemand() {
		return false
	}
	q.engine.Keys.Flush()
	payload := cq.Queue.NextPayload()
	if payload == nil || len(cq.held) > 0 || q.resp.last.begun() || q.engine.Keys.IsLanding(uint32(q.Number)) {
		return false
	}
	payload.Address, payload.Length = process.Address(spans[0].Offset), uint32(length)
	copy(payload.Bytes[:], grh)
	copy(payload.Bytes[len(grh):], data)
	q.resp.attached = true
	return true
}
