package qp

import (
	"slices"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/recovery"
	"github.com/roced/roced/internal/reorder"
)

// A NAK names only the first gap, so that one would be mended in each round trip. A responder therefore reports the
// later ones, to a host that it has seen mend selectively. Reports are hints: they acknowledge nothing.

// mostReports bounds those that wait for the wire.
const mostReports = 64

// reportEarly follows the arrival of an early packet.
func (q *QP) reportEarly(a *Arrival, now clock.Instant) {
	r := &q.resp
	if !r.nakSent || !q.peer.habit.Selective() {
		return
	}
	r.reportedTo, r.repairedTo = r.withinReach(r.reportedTo), r.withinReach(r.repairedTo)
	if a.PSN().Sub(r.reportedTo) < 0 { // repairs come in order, so those before this one are lost
		r.repairedTo = q.reportGaps(r.repairedTo, a.PSN(), now)
	}
	r.reportedTo = q.reportGaps(r.reportedTo, r.expected.Add(reorder.Reach), now)
	if a.AckReq() {
		r.queueReport(reorder.Report{Reached: a.PSN()})
	}
}

func (r *responder) withinReach(psn bth.PSN) bth.PSN {
	if psn.Since(r.expected) > reorder.Reach+1 {
		return r.expected
	}
	return psn
}

// reportGaps reports those between two PSNs that have had their time to fill, and returns how far it came.
func (q *QP) reportGaps(from, end bth.PSN, now clock.Instant) bth.PSN {
	r := &q.resp
	for from.Sub(end) < 0 {
		next, behind := r.kept.From(from)
		switch {
		case next == nil:
			return from
		case next.PSN() == from:
			from = from.Add(uint32(r.kept.Unbroken(from, int(end.Sub(from)))))
		case now < q.peer.tolerance.LostAt(next.ArrivedAt, behind):
			return from
		default:
			missing := min(next.PSN().Since(from), reorder.MostMissing)
			from = from.Add(missing)
			r.queueReport(reorder.Report{Reached: from, Missing: int(missing)})
		}
	}
	return from
}

// offerParts is for a requester that has asked again for one READ and left out later ones. Any report tells it that it
// may ask for just a gap.
func (q *QP) offerParts() {
	r := &q.resp
	if q.peer.habit.MendedAlone(); q.peer.habit.Selective() && !r.askedForPart && !q.GoBackN {
		r.queueReport(reorder.Report{Reached: r.expected})
	}
}

// queueReport merges the reports that name no gap, as ACKs are merged.
func (r *responder) queueReport(report reorder.Report) {
	if last := len(r.reports) - 1; last >= 0 && r.reports[last].Missing == 0 && report.Missing == 0 {
		r.reports[last] = report
	} else if len(r.reports) < mostReports {
		r.reports = append(r.reports, report)
	}
}

func (q *QP) sendReports() {
	r := &q.resp
	sent := 0
	for sent < len(r.reports) && q.sendAETH(bth.AETH{Syndrome: bth.Ack, MSN: r.msn}, r.reports[sent].PSN()) {
		sent++
	}
	r.reports = slices.Delete(r.reports, 0, sent)
}

// takeReport handles an ACK that is out of date, and reports whether it was a report.
func (q *QP) takeReport(psn bth.PSN, now clock.Instant) bool {
	r := &q.req
	report, ok := reorder.ParseReport(psn, psnOf(r.Unacked-reorder.Reach), reorder.Reach+int(r.Highest-r.Unacked))
	if !ok || q.GoBackN {
		return false
	}
	r.asks.takesParts = r.asks.takesParts || report.Missing == 0
	reached := r.Unacked + uint64(report.Reached.Since(psnOf(r.Unacked)))
	if reached >= r.Highest || r.Next < r.Highest || reached >= r.endOfPushes(reached+1) {
		return true
	}
	r.pushes.Kept(now, r.Unacked, reached, report.Missing)
	gap := recovery.Range{First: reached - min(uint64(report.Missing), reached-r.Unacked), End: reached}
	if lost := r.recovery.Reported(r.Flight, gap, &q.peer.responder); lost.Count() > 0 {
		q.engine.Counters.SelectiveRepairs++
		r.pushes.Lost(now, lost.First, congestion.Loss{Packets: lost.Count(), InARun: lost.Count() >= congestion.Run, Alone: true})
		q.news |= WantsRepair
	}
	if !r.pushes.Repeating(r.Unacked) { // the first gap is still open, and will get no other NAK
		q.mendOldest(now)
	}
	return true
}
