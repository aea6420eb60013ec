package verbs

import (
	"cmp"
	"unsafe"

	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

// Op is what a request does.
type Op uint8

// The operations.
const (
	OpWrite          = Op(queue.OpWrite)
	OpWriteImmediate = Op(queue.OpWriteImm) // also uses up a receive at the peer
	OpSend           = Op(queue.OpSend)
	OpSendImmediate  = Op(queue.OpSendImm)
	OpSendInvalidate = Op(queue.OpSendInvalidate) // also revokes the peer's window at Remote.Key
	OpRead           = Op(queue.OpRead)
	// The atomics work on eight aligned bytes in the peer's byte order, and put what was there in the segment.
	OpCompareSwap = Op(queue.OpCompareSwap)
	OpFetchAdd    = Op(queue.OpFetchAdd)
	// OpInvalidate revokes our own window at Remote.Key, and sends nothing.
	OpInvalidate = Op(queue.OpLocalInvalidate)
)

// Send is a request for the send queue.
type Send struct {
	// ID comes back in the completion.
	ID uint64
	Op Op
	// Remote is the peer's memory, for WRITE, READ and the atomics.
	Remote    Remote
	Immediate uint32
	// Value is what an atomic adds, or swaps in if it finds Compare.
	Value, Compare uint64
	// To is for UD.
	To Destination

	// Unsignaled leaves the completion out, unless the request fails.
	Unsignaled bool
	// Fence waits for all earlier READs and atomics.
	Fence bool
	// Solicited wakes a receiver that waits only for such messages.
	Solicited bool
}

func flag(set bool, value queue.SendFlags) queue.SendFlags {
	if set {
		return value
	}
	return 0
}

func (s *Send) encode() queue.Send {
	request := queue.Send{
		ID: s.ID, Op: queue.Op(s.Op), RemoteAddr: s.Remote.Addr, RKey: s.Remote.Key, Immediate: s.Immediate,
		SwapOrAdd: s.Value, Compare: s.Compare,
		Flags: flag(!s.Unsignaled, queue.Signaled) | flag(s.Fence, queue.Fence) | flag(s.Solicited, queue.Solicited),
	}
	if s.Op == OpSendInvalidate || s.Op == OpInvalidate {
		request.Immediate = s.Remote.Key
	}
	if s.To.Host != nil {
		request.AddressHandle, request.RemoteQPN, request.QKey = s.To.Host.handle.Number, s.To.QP, cmp.Or(s.To.QKey, DefaultQKey)
	}
	return request
}

// asRing needs no copy: the types convert to each other, as Region.Segment shows.
func asRing(segments []Segment) []queue.Segment {
	return unsafe.Slice((*queue.Segment)(unsafe.SliceData(segments)), len(segments))
}

// PostSend adds a request. Its memory must stay as it is until this request or a later one completes.
func (q *QP) PostSend(s Send, segments ...Segment) error {
	request := s.encode()
	return q.qp.PostSend(&request, asRing(segments)...)
}

// PostInline adds a SEND or WRITE and copies its data, which need not be in a region.
func (q *QP) PostInline(s Send, data []byte) error {
	request := s.encode()
	return q.qp.PostInline(&request, data)
}

// PostRecv adds a buffer for one message from the peer.
func (q *QP) PostRecv(id uint64, segments ...Segment) error {
	return q.qp.PostRecv(id, asRing(segments)...)
}

// PostBind adds a request that opens a window on a segment of a region with [WindowBind], and returns what the
// peer needs to reach it. The window must be new or invalidated. Later requests find it bound.
func (q *QP) PostBind(id uint64, w *Window, segment Segment, access Access) (Remote, error) {
	key := mr.NextKey(w.key)
	request := queue.Send{ID: id, Op: queue.OpBindWindow, Flags: queue.Signaled, RKey: w.key, Immediate: key, Access: uint32(access), RemoteAddr: segment.Addr}
	if err := q.qp.PostSend(&request, queue.Segment(segment)); err != nil {
		return Remote{}, err
	}
	w.key = key
	return Remote{segment.Addr, key}, nil
}
