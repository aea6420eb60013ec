package qp

import (
	"encoding/binary"
	"errors"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/recovery"
	"github.com/roced/roced/internal/reorder"
)

const (
	// maxOutstanding is half the PSN space: beyond it a responder could not tell new from duplicate.
	maxOutstanding = 1 << 23
	askEvery       = 64 // Soft-RoCE acknowledges only when asked
)

// requester sends the requests of a send queue. Its sequence numbers are PSNs that do not wrap.
type requester struct {
	wqes []wqe // parallel to the ring

	// Ring indexes, in this order.
	oldest  uint32 // not yet complete
	cursor  uint32 // holds the next packet to send
	fetched uint32
	posted  uint32

	recovery.Flight
	assigned uint64 // one past the last fetched request's packets
	watch    requestWatch

	unasked int // packets sent since the last that asked for an answer
	asks    asks
	last    lastWrite // of the oldest request's response

	// Only RC tells these anything.
	recovery        recovery.Policy
	pushes, fetches congestion.Flow
	repeatsAs       congestion.Kind // why the cursor is behind Highest
}

func psnOf(sequence uint64) bth.PSN { return bth.PSN(sequence) & bth.MaxPSN }

func (r *requester) at(index uint32) *wqe { return &r.wqes[index&uint32(len(r.wqes)-1)] }

func (r *requester) start(a *rdma.Attributes) {
	first := uint64(a.SendPSN)
	r.Unacked, r.Next, r.Highest, r.assigned, r.posted = first, first, first, first, r.fetched
	r.recovery.Start(limitsOf(a))
	r.asks.gapSince, r.asks.judgeAt = clock.Never, clock.Never
}

// abandon forgets all packets in flight, once their requests are flushed.
func (q *QP) abandon() {
	r := &q.req
	r.Unacked, r.Next, r.assigned, r.cursor = r.Highest, r.Highest, r.Highest, r.oldest
	r.last, r.watch = lastWrite{}, requestWatch{}
	r.recovery.Rewound()
	r.asks.clear(&q.engine.early)
	r.clearFlows()
}

func (r *requester) clearFlows() {
	r.pushes.Clear()
	r.fetches.Clear()
}

func (r *requester) started(w *wqe) bool { return w.first < r.Highest }

func (r *requester) drained() bool { return r.oldest == r.fetched || !r.started(r.at(r.oldest)) }

// InFlight returns the PSNs that are sent and not yet acknowledged.
func (q *QP) InFlight() int { return q.req.Count() }

// mustWait reports whether a failure to send will pass.
func mustWait(err error) bool {
	return err != nil && (errors.Is(err, ErrWireFull) || errors.Is(err, mr.ErrNotReady))
}

// releaseSince gives back the slots of requests that have completed without a signal.
func (q *QP) releaseSince(oldest uint32) {
	if q.req.oldest != oldest {
		q.Sends.Release(q.req.oldest)
		q.checkDrained()
	}
}

// mayGo fetches the request under the cursor and reports whether it can make a step now.
func (q *QP) mayGo() bool {
	r := &q.req
	if r.cursor == r.fetched && !q.fetch() {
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
	case r.asks.oldestRepeated && r.cursor != r.oldest, r.Count() >= q.window():
		return r.askAgain()
	case fresh && w.Flags&queue.Fence != 0 && len(r.asks.open) > 0:
		return false
	case r.Next >= r.Highest && w.class() == answeredOp:
		return len(r.asks.open) < int(q.attributes.MaxRdAtomic) && (w.end()-r.Unacked <= maxOutstanding || r.askAgain())
	}
	return true
}

// window returns how many packets may be in flight before the next. A READ in pieces loses little to a gap, and
// so is bound only by what can be kept behind one.
func (q *QP) window() int {
	r := &q.req
	window := r.recovery.Window()
	if window > 0 && r.cursor == r.oldest && r.Count() > 0 && r.at(r.oldest).class() == answeredOp {
		return reorder.Reach
	}
	return window
}

// askAgain is for a requester that must wait for an ACK which its last packet did not ask for. It steps
// back, so that this packet goes again and asks.
func (r *requester) askAgain() bool {
	if r.unasked == 0 || r.Next == r.Unacked {
		return false
	}
	if r.Next == r.at(r.cursor).first {
		r.cursor--
	}
	r.Next--
	r.unasked, r.repeatsAs = askEvery, congestion.Guess
	return true
}

func (q *QP) performLocal(w *wqe) {
	r := &q.req
	if status, err := q.runLocal(w, r.cursor); err != nil {
		q.failRequest(r.cursor, &RequestFailure{status, err})
		return
	}
	q.completeOldest(queue.Success)
}

// pushNext sends the SEND or WRITE packet under the cursor, and moves on.
func (q *QP) pushNext(w *wqe, now clock.Instant, turn *Turn) error {
	r := &q.req
	after := r.Next + 1
	ask := q.Transport == bth.RC && (turn.Steps == 1 || q.mustAsk(w, after))
	if err := q.transmit(r.cursor, r.Next, after, ask); err != nil {
		return err
	}
	q.moveOn(now, after, turn)
	if ask {
		r.unasked = 0
	}
	if after == w.end() {
		r.cursor++
		if q.Transport != bth.RC {
			q.completeOldest(queue.Success)
		}
	}
	return nil
}

// moveOn puts the cursor after packets that have left.
func (q *QP) moveOn(now clock.Instant, after uint64, turn *Turn) {
	r := &q.req
	packets := int(after - r.Next)
	if q.Transport == bth.RC {
		kind := congestion.Fresh
		if r.Next < r.Highest {
			kind = r.repeatsAs
		}
		r.pushes.Sent(now, r.Next, after, kind, turn.Share)
		r.recovery.Sent(now)
		r.unasked += packets
	} else {
		r.Unacked = after
	}
	r.Next, r.Highest, turn.Steps = after, max(r.Highest, after), turn.Steps-packets
}

func askInterval(window int) int { return min(askEvery, window/2) }

// mustAsk decides on AckReq. A stream asks only now and then, since an ACK costs as much as a packet.
func (q *QP) mustAsk(w *wqe, after uint64) bool {
	r := &q.req
	window := r.recovery.Window()
	switch {
	case r.unasked+1 >= askInterval(window), after-r.Unacked >= uint64(window):
		return true
	case after != w.end():
		return false
	case r.cursor+1 == r.fetched && !q.fetch():
		return true
	}
	following := r.at(r.cursor + 1)
	return following.class() != pushOp || following.Flags&queue.Fence != 0 || following.failure != nil
}

// transmit builds and sends the packet that takes some sequence numbers of the request at an index. A local failure
// is noted in the request.
func (q *QP) transmit(index uint32, sequence, end uint64, ask bool) error {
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
		headers := q.requestHeaders(w, sequence, end, length, ask)
		err = q.Wire.Send(w.AddressHandle, headers, payload, int(length))
	}
	switch {
	case err == nil:
		if sequence < r.Highest { // a READ stands for all its responses
			r.recovery.Resent(end)
		}
		q.countSent(sequence, 1, length)
	case errors.Is(err, ErrNoHandle):
		w.failure = &RequestFailure{queue.LocalOperationError, err}
	case !mustWait(err):
		w.failure = &RequestFailure{queue.LocalProtectionError, err}
	}
	return err
}

func (q *QP) countSent(first uint64, packets int, length uint32) {
	r := &q.req
	q.Stats.SentPackets += uint64(packets)
	if first >= r.Highest {
		q.Stats.SentBytes += uint64(length)
		return
	}
	q.Stats.RetransmittedPackets += uint64(packets)
	q.engine.Counters.RetransmittedPackets += uint64(packets)
	r.recovery.Resent(first + uint64(packets))
	r.watch.sawRepeat(first)
}

func (q *QP) gather(index uint32, w *wqe, offset, length uint32) ([]mr.Span, error) {
	if w.Flags&queue.Inline == 0 {
		spans, err := q.engine.resolve(q.user(), q.Sends.Segments(index, &w.Send), offset, length, mr.LocalRead)
		if data := q.Sends.Copy(index, &w.Send, w.length); data != nil && len(spans) > 0 {
			spans[0] = mr.SpanOf(data[offset : offset+length])
			return spans[:1], nil
		}
		for i := range spans {
			if spans[i].Backing != nil {
				spans[i].Message = mr.Message{Name: mr.MessageName{QPN: uint32(q.Number), First: w.first}, Offset: offset, Length: w.length}
			}
			offset += uint32(spans[i].Length)
		}
		return spans, err
	}
	q.engine.spans[0] = mr.SpanOf(q.Sends.InlineData(index, &w.Send)[offset : offset+length])
	return q.engine.spans[:1], nil
}

func (q *QP) requestHeaders(w *wqe, sequence, end uint64, length uint32, ask bool) []byte {
	mtu := uint32(q.attributes.MTU)
	offset := uint32(sequence-w.first) * mtu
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
	case op == bth.ReadRequest:
		b = bth.RETH{Addr: w.RemoteAddr + uint64(offset), RKey: w.RKey, Length: min(w.length-offset, uint32(end-sequence)*mtu)}.Append(b)
	case traits.Any(bth.HasRETH):
		b = bth.RETH{Addr: w.RemoteAddr, RKey: w.RKey, Length: w.length}.Append(b)
	case traits.Any(bth.HasAtomicETH):
		b = bth.AtomicETH{Addr: w.RemoteAddr, RKey: w.RKey, SwapOrAdd: w.SwapOrAdd, Compare: w.Compare}.Append(b)
	}
	if traits.Any(bth.HasImmDt | bth.HasIETH) {
		b = binary.BigEndian.AppendUint32(b, w.Immediate)
	}
	return b
}
