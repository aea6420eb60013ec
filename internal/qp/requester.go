package qp

import (
	"encoding/binary"
	"errors"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

// maxOutstanding is half the PSN space: beyond it a responder could not tell new from duplicate.
const maxOutstanding = 1 << 23

// requester sends the requests of a send queue. Its sequence numbers are PSNs that do not wrap.
type requester struct {
	works []work // parallel to the ring

	// Ring indexes, in this order.
	oldest  uint32 // not yet complete
	cursor  uint32 // holds the next packet to send
	fetched uint32
	posted  uint32

	// Sequence numbers, in this order.
	unacked  uint64
	next     uint64
	highest  uint64 // one past the highest ever sent
	assigned uint64 // one past the last fetched request

	unasked  uint32 // packets sent since the last that asked for an answer
	awaiting uint8  // started requests whose own response is due

	recovery
}

func psnOf(sequence uint64) bth.PSN { return bth.PSN(sequence) & bth.MaxPSN }

func (r *requester) at(index uint32) *work { return &r.works[index&uint32(len(r.works)-1)] }

func (r *requester) start(a *Attributes) {
	first := uint64(a.SendPSN)
	r.unacked, r.next, r.highest, r.assigned, r.posted = first, first, first, first, r.fetched
	r.recovery = newRecovery()
	r.reloadRetries(a)
}

// abandon forgets all packets in flight, once their requests are flushed.
func (r *requester) abandon() {
	r.unacked, r.next, r.assigned, r.cursor = r.highest, r.highest, r.highest, r.oldest
	r.awaiting = 0
}

func (r *requester) started(w *work) bool { return w.first < r.highest }

func (r *requester) drained() bool { return r.oldest == r.fetched || !r.started(r.at(r.oldest)) }

// InFlight returns the PSNs that are sent and not yet acknowledged.
func (q *QP) InFlight() int { return int(q.req.next - q.req.unacked) }

// HasRequests reports whether Request may have something to do.
func (q *QP) HasRequests() bool {
	r := &q.req
	if !q.sending() {
		return q.state >= queue.SendError
	}
	if r.cursor == r.fetched && r.fetched == q.Sends.Posted(r.oldest) {
		return false
	}
	return !r.resting && (q.InFlight() < int(r.window) || q.Transport != bth.RC)
}

// Request sends up to budget packets. If it returns more, the budget or the wire stopped it; otherwise
// only a new request, a response or a timer can let it go on.
func (q *QP) Request(now clock.Instant, budget int) (sent int, more bool) {
	r := &q.req
	if !q.sending() {
		if q.state >= queue.SendError {
			q.flushSends()
		}
		if q.state == queue.Error {
			q.flushReceives()
		}
		return 0, false
	}
	oldest := r.oldest
	for q.sending() && !q.lostCQ && q.mayGo() {
		if more = sent >= budget; more {
			break
		}
		if w := r.at(r.cursor); w.class() == localOp {
			q.performLocal(w)
		} else if run := q.sendRun(w, now, budget-sent); run > 0 {
			sent += run - 1
		} else if more = errors.Is(q.sendNext(w, now, sent+1 == budget), ErrWireFull); more {
			break
		}
		sent++
	}
	if r.oldest != oldest {
		q.Sends.Release(r.oldest)
		q.checkDrained()
	}
	q.checkCQs()
	return sent, more
}

// mayGo fetches the request under the cursor and reports whether it can make a step now.
func (q *QP) mayGo() bool {
	r := &q.req
	if r.resting || r.cursor == r.fetched && !q.fetch() {
		return false
	}
	w := r.at(r.cursor)
	switch fresh := !r.started(w); {
	case fresh && q.state == queue.SendDrained:
		return r.askAgain()
	case w.failure != nil:
		if r.cursor != r.oldest {
			return r.askAgain()
		}
		q.failRequest(r.cursor, w.failure)
		return false
	case w.class() == localOp:
		// A retransmission reads its region again, so no key may change under an earlier request.
		return r.cursor == r.oldest || r.askAgain()
	case q.Transport != bth.RC:
		return true
	case q.InFlight() >= int(r.window):
		return r.askAgain()
	case fresh && w.Flags&queue.Fence != 0 && r.awaiting > 0:
		return false
	case fresh && w.class() == answeredOp:
		return r.awaiting < q.attributes.ReadDepth && (w.end()-r.unacked <= maxOutstanding || r.askAgain())
	}
	return true
}

// askAgain is for a requester that must wait for an ACK which its last packet did not ask for. It steps
// back, so that this packet goes again and asks.
func (r *requester) askAgain() bool {
	if r.unasked == 0 || r.next == r.unacked {
		return false
	}
	if r.next == r.at(r.cursor).first {
		r.cursor--
	}
	r.next--
	r.unasked = askEvery
	return true
}

func (q *QP) performLocal(w *work) {
	r := &q.req
	if status, err := q.runLocal(w, r.cursor); err != nil {
		q.failRequest(r.cursor, &RequestFailure{status, err})
		return
	}
	q.completeOldest(queue.Success)
}

// sendNext sends the packet under the cursor, and moves on.
func (q *QP) sendNext(w *work, now clock.Instant, endsTurn bool) error {
	r := &q.req
	after := r.next + 1
	if w.class() == answeredOp {
		after = w.end()
	}
	ask := q.Transport == bth.RC && (endsTurn || q.mustAsk(w, after))
	if err := q.transmit(r.cursor, r.next, ask); err != nil {
		return err
	}
	if w.class() == answeredOp && !r.started(w) {
		r.awaiting++
	}
	if q.Transport == bth.RC {
		q.noteSent(now, ask)
	}
	r.next, r.highest = after, max(r.highest, after)
	if after == w.end() {
		r.cursor++
	}
	if q.Transport != bth.RC {
		if r.unacked = after; after == w.end() {
			q.completeOldest(queue.Success)
		}
	}
	return nil
}

func (r *requester) askInterval() uint32 { return min(askEvery, r.window/2) }

// mustAsk decides on AckReq. A stream asks only now and then, since an ACK costs as much as a packet.
func (q *QP) mustAsk(w *work, after uint64) bool {
	r := &q.req
	switch {
	case w.class() == answeredOp, r.unasked+1 >= r.askInterval(), after-r.unacked >= uint64(r.window):
		return true
	case after != w.end():
		return false
	case r.cursor+1 == r.fetched && !q.fetch():
		return true
	}
	following := r.at(r.cursor + 1)
	return following.class() != pushOp || following.Flags&queue.Fence != 0 || following.failure != nil
}

// transmit builds and sends one packet of the request at an index. A local failure is noted in the request.
func (q *QP) transmit(index uint32, sequence uint64, ask bool) error {
	r := &q.req
	w := r.at(index)
	mtu := uint32(q.attributes.MTU)
	offset := uint32(sequence-w.first) * mtu
	var length uint32
	var payload []mr.Span
	var err error
	if w.class() == pushOp {
		length = min(w.length-offset, mtu)
		payload, err = q.gather(index, w, offset, length)
	}
	if err == nil {
		headers := q.requestHeaders(w, sequence, offset, length, ask)
		err = q.engine.Wire.Send(w.AddressHandle, headers, payload, int(length))
	}
	switch {
	case err == nil:
		q.Stats.SentPackets++
		if sequence >= r.highest {
			q.Stats.SentBytes += uint64(length)
		} else {
			q.Stats.RetransmittedPackets++
			q.engine.Counters.RetransmittedPackets++
		}
	case errors.Is(err, ErrNoHandle):
		w.failure = &RequestFailure{queue.LocalOperationError, err}
	case !errors.Is(err, ErrWireFull):
		w.failure = &RequestFailure{queue.LocalProtectionError, err}
	}
	return err
}

func (q *QP) messageOf(w *work) mr.Message { return mr.Message{QPN: uint32(q.Number), First: w.first} }

func (q *QP) gather(index uint32, w *work, offset, length uint32) ([]mr.Span, error) {
	if w.Flags&queue.Inline == 0 {
		spans, err := q.engine.resolve(q.user(), q.Sends.Segments(index, &w.Send), offset, length, mr.LocalRead)
		if w.packets > 1 && err == nil {
			q.engine.Keys.ReadAhead(spans, q.messageOf(w), offset == 0, w.length-offset)
		}
		return spans, err
	}
	q.engine.spans[0] = mr.SpanOf(q.Sends.InlineData(index, &w.Send)[offset : offset+length])
	return q.engine.spans[:1], nil
}

func (q *QP) requestHeaders(w *work, sequence uint64, offset, length uint32, ask bool) []byte {
	op := operations[w.Op].opcodes[position(offset == 0, sequence+1 == w.end())].On(q.Transport)
	traits := op.Traits()
	wakes := traits.Any(bth.Ends) && traits.Any(bth.IsSend|bth.HasImmDt) && w.Flags&queue.Solicited != 0
	fields := bth.Fields{AckReq: ask, Solicited: wakes, DestQP: bth.QPN(w.RemoteQPN)}
	b := q.header(op, psnOf(sequence), int(length), &fields)

	if traits.Any(bth.HasDETH) {
		deth := bth.DETH{QKey: w.QKey, SourceQP: q.Number}
		if w.QKey>>31 != 0 { // a controlled Q_Key: a request cannot choose it
			deth.QKey = q.attributes.QKey
		}
		b = deth.Append(b)
	}
	switch {
	case op == bth.Flush:
		b = binary.BigEndian.AppendUint32(b, w.Immediate)
		b = bth.RETH{Addr: w.RemoteAddr, RKey: w.RKey, Length: uint32(w.SwapOrAdd)}.Append(b)
	case op == bth.AtomicWrite:
		b = bth.RETH{Addr: w.RemoteAddr, RKey: w.RKey, Length: 8}.Append(b)
		b = binary.NativeEndian.AppendUint64(b, w.SwapOrAdd)
	case traits.Any(bth.HasRETH): // a resumed READ asks only for the remainder
		b = bth.RETH{Addr: w.RemoteAddr + uint64(offset), RKey: w.RKey, Length: w.length - offset}.Append(b)
	case traits.Any(bth.HasAtomicETH):
		b = bth.AtomicETH{Addr: w.RemoteAddr, RKey: w.RKey, SwapOrAdd: w.SwapOrAdd, Compare: w.Compare}.Append(b)
	}
	if traits.Any(bth.HasImmDt | bth.HasIETH) {
		b = binary.BigEndian.AppendUint32(b, w.Immediate)
	}
	return b
}
