package qp

import (
	"errors"
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

// wqe is a work queue element: the engine's own copy of a send request, with its place in the packet sequence.
type wqe struct {
	queue.Send
	first   uint64 // sequence number of its first packet
	packets uint32 // PSNs that it takes; none for a local operation
	length  uint32
	// A local failure waits for the earlier requests, so that completions keep their order.
	failure *RequestFailure
}

func (w *wqe) end() uint64 { return w.first + uint64(w.packets) }

type opClass uint8

const (
	invalidOp  opClass = iota
	pushOp             // carries its data, and is done when acknowledged
	answeredOp         // is done only when its own response arrives
	localOp            // sends nothing
)

// operation describes an Op. Its opcodes are indexed by position.
type operation struct {
	class   opClass
	kind    queue.Kind
	uc, ud  bool
	opcodes [4]bth.Opcode
}

// position indexes a table of opcodes: middle, last, first, only.
func position(first, last bool) (index int) {
	if first {
		index = 2
	}
	if last {
		index++
	}
	return index
}

func sendOpcodes(last, only bth.Opcode) [4]bth.Opcode {
	return [4]bth.Opcode{bth.SendMiddle, last, bth.SendFirst, only}
}

func writeOpcodes(last, only bth.Opcode) [4]bth.Opcode {
	return [4]bth.Opcode{bth.WriteMiddle, last, bth.WriteFirst, only}
}

func answered(kind queue.Kind, op bth.Opcode) operation {
	return operation{class: answeredOp, kind: kind, opcodes: [4]bth.Opcode{op, op, op, op}}
}

var operations = [256]operation{
	queue.OpWrite:           {pushOp, queue.KindWrite, true, false, writeOpcodes(bth.WriteLast, bth.WriteOnly)},
	queue.OpWriteImm:        {pushOp, queue.KindWrite, true, false, writeOpcodes(bth.WriteLastImm, bth.WriteOnlyImm)},
	queue.OpSend:            {pushOp, queue.KindSend, true, true, sendOpcodes(bth.SendLast, bth.SendOnly)},
	queue.OpSendImm:         {pushOp, queue.KindSend, true, true, sendOpcodes(bth.SendLastImm, bth.SendOnlyImm)},
	queue.OpSendInvalidate:  {pushOp, queue.KindSend, false, false, sendOpcodes(bth.SendLastInvalidate, bth.SendOnlyInvalidate)},
	queue.OpRead:            answered(queue.KindRead, bth.ReadRequest),
	queue.OpCompareSwap:     answered(queue.KindCompareSwap, bth.CompareSwap),
	queue.OpFetchAdd:        answered(queue.KindFetchAdd, bth.FetchAdd),
	queue.OpFlush:           answered(queue.KindFlush, bth.Flush),
	queue.OpAtomicWrite:     answered(queue.KindAtomicWrite, bth.AtomicWrite),
	queue.OpLocalInvalidate: {class: localOp, kind: queue.KindLocalInvalidate, uc: true},
	queue.OpBindWindow:      {class: localOp, kind: queue.KindBindWindow, uc: true},
	queue.OpFastRegister:    {class: localOp, kind: queue.KindFastRegister, uc: true},
}

func (w *wqe) class() opClass { return operations[w.Op].class }

func (w *wqe) isAtomic() bool { return w.Op == queue.OpCompareSwap || w.Op == queue.OpFetchAdd }

// RequestFailure is why a send request failed.
type RequestFailure struct {
	Status queue.Status
	Cause  error // nil when the status says it all
}

func (f *RequestFailure) Error() string {
	if f.Cause == nil {
		return f.Status.String()
	}
	return fmt.Sprintf("%v: %v", f.Status, f.Cause)
}

func (f *RequestFailure) Unwrap() error { return f.Cause }

var (
	errOperation   = errors.New("the queue pair's transport has no such operation")
	errInlineReply = errors.New("only a SEND or a WRITE can be inline")
	errTooLong     = errors.New("a message is at most 2 GiB, and on UD at most the path MTU")
	errAtomicSize  = errors.New("an atomic needs a buffer of 8 bytes")
	errShortList   = errors.New("the segments are shorter than the message")
)

// fetch copies the next request out of the ring, checks it and gives it its PSNs.
func (q *QP) fetch() bool {
	r := &q.req
	if int32(r.posted-r.fetched) <= 0 {
		r.posted = q.Sends.Posted(r.oldest)
	}
	if int32(r.posted-r.fetched) <= 0 {
		return false
	}
	if r.wqes == nil {
		r.wqes = make([]wqe, q.Sends.Depth())
	}
	w := r.at(r.fetched)
	w.Send, w.first, w.packets, w.length, w.failure = *q.Sends.Request(r.fetched), r.assigned, 0, 0, nil
	if q.sending() {
		if status, err := q.measure(w, r.fetched); err != nil {
			w.failure = &RequestFailure{status, err}
		}
	}
	r.assigned = w.end()
	r.fetched++
	return true
}

func (q *QP) measure(w *wqe, index uint32) (queue.Status, error) {
	op := &operations[w.Op]
	switch {
	case op.class == invalidOp, q.Transport == bth.UC && !op.uc, q.Transport == bth.UD && !op.ud:
		return queue.LocalOperationError, errOperation
	case op.class != pushOp && w.Flags&queue.Inline != 0:
		return queue.LocalOperationError, errInlineReply
	case op.class == localOp:
		return queue.Success, nil
	case w.Op == queue.OpFlush && w.SwapOrAdd > bth.MaxMessage:
		return queue.LocalLengthError, errTooLong
	case w.Op == queue.OpFlush, w.Op == queue.OpAtomicWrite:
		w.packets = 1
		return queue.Success, nil
	}

	var length uint64
	var segments []queue.Segment
	if w.Flags&queue.Inline != 0 {
		length = uint64(len(q.Sends.InlineData(index, &w.Send)))
	} else {
		segments = q.Sends.Segments(index, &w.Send)
		length = totalLength(segments)
	}
	switch {
	case length > bth.MaxMessage, q.Transport == bth.UD && length > uint64(q.attributes.MTU):
		return queue.LocalLengthError, errTooLong
	case w.isAtomic() && length != 8:
		return queue.LocalLengthError, errAtomicSize
	}
	w.length = uint32(length)
	packets := q.attributes.MTU.Packets(w.length)
	// A bad key must send nothing. A lone packet's is checked as it is built.
	if need := localRight(w); segments != nil && (packets > 1 || need != mr.LocalRead) {
		if _, err := q.engine.resolve(q.user(), segments, 0, w.length, need); err != nil {
			return queue.LocalProtectionError, err
		}
	}
	w.packets = packets
	return queue.Success, nil
}

func localRight(w *wqe) mr.Access {
	if w.class() == answeredOp {
		return mr.LocalWrite
	}
	return mr.LocalRead
}

// runLocal performs an operation that sends nothing.
func (q *QP) runLocal(w *wqe, index uint32) (queue.Status, error) {
	keys := q.engine.Keys
	if w.Op == queue.OpLocalInvalidate {
		return queue.LocalProtectionError, keys.Invalidate(q.user(), w.Immediate, false)
	}
	binding := mr.Binding{Key: w.RKey, NewKey: w.Immediate, Start: w.RemoteAddr, Access: mr.Access(w.Access)}
	if segments := q.Sends.Segments(index, &w.Send); len(segments) > 0 {
		binding.Parent, binding.Addr, binding.Length = segments[0].Key, segments[0].Addr, uint64(segments[0].Length)
	}
	if w.Op == queue.OpFastRegister {
		return queue.LocalProtectionError, keys.FastRegister(q.user(), binding)
	}
	q.boundWindows = true
	return queue.BindError, keys.Bind(q.user(), binding)
}

// completeOldest retires the oldest request. An unsignalled success keeps its slot until a later call
// or the caller releases it.
func (q *QP) completeOldest(status queue.Status) {
	r := &q.req
	w := r.at(r.oldest)
	if r.cursor == r.oldest {
		r.cursor++
	}
	r.oldest++
	if status != queue.Success { // its packets may still be on their way
		q.engine.Keys.Loans.Recall()
	}
	switch status {
	case queue.Success:
		if w.Flags&queue.Signaled == 0 && !q.SignalAll {
			return
		}
	case queue.Flushed:
		q.engine.Counters.ReqCQEFlushError++
	default:
		q.engine.Counters.ReqCQEError++
	}
	q.Sends.Release(r.oldest) // first, since the program may post as soon as it sees the completion
	c := queue.Completion{ID: w.ID, Status: status, Kind: operations[w.Op].kind, Length: w.length, QPN: uint32(q.Number)}
	if !q.SendCQ.push(&c, false) {
		q.lostCQ = true
	}
}

// failRequest ends the request at an index with a failure, and flushes those around it.
func (q *QP) failRequest(index uint32, failure *RequestFailure) {
	q.failure = failure
	if q.Transport == bth.RC {
		q.setState(queue.Error)
	} else {
		q.setState(queue.SendError)
	}
	for q.req.oldest != index {
		q.completeOldest(queue.Flushed)
	}
	q.completeOldest(failure.Status)
	if q.Transport == bth.RC {
		q.stop()
	} else {
		q.flushSends()
	}
}
