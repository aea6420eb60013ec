package qp

import (
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/reorder"
)

const (
	// resendWait is how long a gap that shows when an earlier one fills is left to a sender that is going back N anyway.
	resendWait = time.Millisecond
	// renakAfter is the least time in which a sender could have heard a NAK, and given up waiting for it.
	renakAfter = 100 * time.Microsecond
	// keepTime is longer than a sender that is alive leaves a gap open.
	keepTime = 2 * time.Second
)

// earlyRequests are those that came ahead of the expected PSN, and wait for it.
type earlyRequests struct {
	kept reorder.Buffer
	// gapAt is when the gap gets its NAK, or after that when the packets are given up. It holds while there are any.
	gapAt clock.Instant

	renaked bool // the gap has had a second NAK

	// following is the PSN after the last that came out of order. A sender that repeats goes on with that.
	following bth.PSN
	latest    latestRequest
	// refusing says that the expected packet was refused. The sender will repeat all after it.
	refusing bool

	// If the packet that a NAK named comes twice, the first was only late.
	suspect   bool
	latePSN   bth.PSN
	lateAfter time.Duration
}

// latestRequest is the last request packet to arrive.
type latestRequest struct {
	psn     bth.PSN
	asks    bool
	twin    bool // the same packet came just before it
	at      clock.Instant
	silence time.Duration // before it
}

// note sets no limit to the time between twins, since a path can part them. A late packet and its repair pass for
// twins only on a quiet queue pair, where the needless repair costs little.
func (l *latestRequest) note(p *bth.Packet, now clock.Instant) {
	psn, asks := p.PSN(), p.AckReq()
	l.twin, l.silence = psn == l.psn && asks == l.asks, now.Sub(l.at)
	l.psn, l.asks, l.at = psn, asks, now
}

// keep copies an arrival, and reports whether any of it was new and found room.
func (q *QP) keep(b *reorder.Buffer, a *Arrival, awaited bth.PSN, now clock.Instant) bool {
	before := b.Len()
	for index := range a.Count {
		p := a.packet(index)
		b.Keep(&q.engine.early, &p, awaited, now)
	}
	q.engine.Counters.KeptPackets += uint64(b.Len() - before)
	return b.Len() > before
}

// recycle frees the kept packets that have been executed, once no backing refers to their bytes.
func (e *Engine) recycle() {
	e.Keys.Flush()
	e.early.Recycle()
}

// keeps reports whether the responder has use for an early packet.
func (q *QP) keeps(psn bth.PSN) bool {
	return !q.GoBackN && !q.resp.refusing && q.engine.early.HasRoom(psn, q.resp.expected)
}

func (q *QP) takeEarlyRequest(a *Arrival, now clock.Instant) drop.Reason {
	r := &q.resp
	if !q.keeps(a.PSN()) {
		q.nakGap(now)
		return drop.OutOfSequence
	}
	if r.nakSent && r.kept.Len() == 0 { // the gap had its NAK while nothing was kept, so no timer runs
		r.gapAt, q.news = now.Add(keepTime), q.news|FlightChanged
	}
	q.keep(&r.kept, a, r.expected, now)
	q.engine.Counters.OutOfSequence += uint64(a.Count)
	q.judgeGap(now)
	return drop.None
}

// judgeGap sends the NAK for a gap that has had its time to fill.
func (q *QP) judgeGap(now clock.Instant) {
	r := &q.resp
	if r.nakSent || r.kept.Len() == 0 {
		return
	}
	r.gapAt = q.peer.tolerance.LostAt(r.kept.First().ArrivedAt, r.kept.Len())
	q.news |= FlightChanged
	if now >= r.gapAt {
		q.peer.tolerance.Lost()
		q.nakGap(now)
	}
}

// nakGap sends a gap's one NAK. More would each restart a sender that goes back N.
func (q *QP) nakGap(now clock.Instant) {
	r := &q.resp
	if !r.nakSent {
		r.nakSent, r.renaked, r.gapAt = true, false, now.Add(keepTime)
		r.queueAck(bth.NakSequence, r.expected)
	}
}

// fillGap executes the expected packet, and the kept ones that follow it.
func (q *QP) fillGap(a *Arrival, now clock.Instant) drop.Reason {
	r := &q.resp
	naked, late := r.nakSent, now.Sub(r.kept.First().ArrivedAt)
	repeated := naked || a.PSN() == r.following
	switch {
	case naked:
		r.suspect, r.latePSN, r.lateAfter = true, a.PSN(), late
	case repeated:
	case r.latest.silence > max(renakAfter, late/3):
		// After a silence it may be a probe. Waiting for those would keep every later gap from its NAK.
		q.peer.tolerance.Lost()
	default:
		q.peer.tolerance.Reordered(late)
	}
	dropped := q.takeExpected(a, now)
	r.following = r.expected
	q.executeKept(now)
	if naked && q.receiving() && !r.ackDue && r.dueCount == 0 { // the sender must hear how much it need not send again
		r.queueAck(bth.Ack, r.newest)
	}
	if repeated && !a.AckReq() && a.Traits.Any(bth.IsSend|bth.IsWrite) {
		q.awaitRepeats(now)
	} else {
		q.judgeGap(now)
	}
	return dropped
}

// awaitRepeats holds back the NAK for a gap that the sender's repeats have yet to reach.
func (q *QP) awaitRepeats(now clock.Instant) {
	if r := &q.resp; !r.nakSent {
		r.gapAt, q.news = now.Add(resendWait), q.news|FlightChanged
	}
}

func (q *QP) executeKept(now clock.Instant) {
	r := &q.resp
	for !q.lostCQ && r.kept.Len() > 0 {
		p := r.kept.Take(&q.engine.early, r.expected)
		if p == nil {
			break
		}
		q.engine.Counters.Add(q.takeExpected(&Arrival{Packet: p.Packet, Count: 1}, now))
		q.news |= ExecutedKept
	}
	q.engine.recycle()
}

// noteDuplicate learns from a packet that came twice, and sends the NAK that a sender is now waiting for.
func (q *QP) noteDuplicate(p *bth.Packet, now clock.Instant) {
	r := &q.resp
	if r.suspect && p.PSN() == r.latePSN && !r.latest.twin {
		r.suspect = false
		q.peer.tolerance.Reordered(r.lateAfter)
	}
	switch lone := p.AckReq() && p.PSN() != r.following; {
	case lone && r.nakSent && !r.renaked && r.kept.Len() > 0 && (r.latest.twin || now.Add(keepTime-renakAfter) >= r.gapAt):
		// A twin is there in case the NAK is lost, and a probe shows that it was.
		r.renaked, r.nakTwice = true, r.latest.twin && r.ackDue && r.ack.Syndrome == bth.NakSequence
		r.queueAck(bth.NakSequence, r.expected)
	case p.AckReq():
		q.judgeGap(now)
	case p.PSN() == r.following && r.kept.Len() > 0:
		q.awaitRepeats(now)
	}
	r.following = p.PSN().Add(1)
}

func (r *responder) deadline() clock.Instant {
	if r.kept.Len() == 0 {
		return clock.Never
	}
	return r.gapAt
}

func (q *QP) tickResponder(now clock.Instant) {
	r := &q.resp
	switch {
	case now < r.deadline():
	case r.nakSent:
		q.dropEarly()
	default:
		q.judgeGap(now)
	}
}

func (q *QP) dropEarly() { q.resp.kept.Clear(&q.engine.early) }
