package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

// A run is consecutive Middle packets that ask for no ACK. They differ only in PSN and payload, so they are
// checked and accounted for together. Sending one is only a short cut: on anything unusual it takes no packet, and
// the packet's ordinary path finds out why.

// sendRun sends the run under the cursor, leaving the turn's last packet to ask for an ACK. It reports
// whether there was one.
func (q *QP) sendRun(w *wqe, now clock.Instant, turn *Turn) bool {
	r := &q.req
	if r.Next == w.first || w.Flags&queue.Inline != 0 {
		return false
	}
	count := min(int(w.end()-r.Next), turn.Steps) - 1
	if q.Transport == bth.RC {
		window := r.recovery.Window()
		count = min(count, askInterval(window)-r.unasked-1, window-r.Count()-1)
	}
	if r.Next < r.Highest {
		count = min(count, int(r.Highest-r.Next))
	}
	if count < 2 {
		return false
	}
	mtu := uint32(q.attributes.MTU)
	spans, err := q.gather(r.cursor, w, uint32(r.Next-w.first)*mtu, uint32(count)*mtu)
	if err != nil {
		return false
	}
	sent := q.frameRun(operations[w.Op].opcodes[position(false, false)], psnOf(r.Next), &spans[0])
	if sent > 0 {
		q.countSent(r.Next, sent, uint32(sent)*mtu)
		q.moveOn(now, r.Next+uint64(sent), turn)
	}
	return sent > 0
}

// answerRun sends a run of READ responses.
func (q *QP) answerRun(a *answer, budget int) (sent int) {
	mtu := uint32(q.attributes.MTU)
	if a.next == 0 || a.rest.Length <= 2*mtu {
		return 0
	}
	spans, v := q.reachAnswer(a, min((a.rest.Length-1)/mtu, uint32(budget))*mtu)
	if v != nil {
		return 0
	}
	sent = q.frameRun(bth.ReadResponseMiddle, a.first.Add(a.next), &spans[0])
	q.countAnswered(a, uint32(sent), uint32(sent)*mtu)
	return sent
}

// frameRun sends the whole packets in a span.
func (q *QP) frameRun(op bth.Opcode, first bth.PSN, span *mr.Span) (sent int) {
	mtu := int(q.attributes.MTU)
	if span.Length < uint64(mtu) {
		return 0
	}
	return q.Wire.SendRun(q.header(op, first, mtu, &bth.Fields{}), span, mtu)
}
