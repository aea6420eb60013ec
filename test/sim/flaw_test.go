package sim

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// fate is what the transport's rules say becomes of a flawed request. The zero value is a sound one's.
type fate struct {
	flaw    string
	status  queue.Status // the requester's
	local   bool         // nothing is sent
	dropped bool         // UC and UD: the responder ignores it

	// How an RC responder tells its own program: by the receive in use, or else by an event.
	receive queue.Status
	event   rdma.EventKind

	shortReceive bool
	partly       bool // packets before the last may be executed
	lastByte     bool // so may those of a READ, if it is asked for in parts
}

var (
	localProtection = fate{status: queue.LocalProtectionError, local: true}
	localLength     = fate{status: queue.LocalLengthError, local: true}
	localOperation  = fate{status: queue.LocalOperationError, local: true}
	remoteAccess    = fate{status: queue.RemoteAccessError, event: rdma.AccessError}
	pastTheEnd      = fate{status: queue.RemoteAccessError, event: rdma.AccessError, lastByte: true}
	invalidRequest  = fate{status: queue.RemoteInvalidRequest, event: rdma.RequestError}
)

func (r *request) usesLocalKey() bool { return r.length > 0 && !r.inline }

// flaws lists the ways to spoil a request. Each spoil reports false, and changes nothing, if it does not apply.
var flaws = []struct {
	name  string
	fate  fate
	spoil func(f *flow, r *request) bool
}{
	{"unknown local key", localProtection, func(_ *flow, r *request) bool {
		return r.usesLocalKey() && r.setLocalKey(0)
	}},
	{"invalidated local key", localProtection, func(f *flow, r *request) bool {
		return r.usesLocalKey() && f.fastRegion != 0 && f.fastSource == nil && r.setLocalKey(f.fastRegion)
	}},
	{"last local segment out of bounds", localProtection, func(_ *flow, r *request) bool {
		return r.usesLocalKey() && r.segments[len(r.segments)-1].Length > 0 &&
			set(&r.segments[len(r.segments)-1].Addr, localBase+memorySize)
	}},
	{"read-only local buffer", localProtection, func(f *flow, r *request) bool {
		return r.isAnswered() && r.usesLocalKey() && r.setLocalKey(f.from.readOnly)
	}},
	{"atomic without a buffer", localLength, func(_ *flow, r *request) bool {
		return r.isAtomic() && set(&r.segments, nil)
	}},
	{"datagram over the MTU", localLength, func(f *flow, r *request) bool {
		return f.transport == bth.UD && !r.inline && set(&r.segments[0].Length, uint32(f.mtu+1))
	}},
	{"READ on UC or UD", localOperation, func(f *flow, r *request) bool {
		return f.transport != bth.RC && set(&r.Op, queue.OpRead)
	}},
	{"bind without the right", fate{status: queue.BindError, local: true}, func(f *flow, r *request) bool {
		return r.Op == queue.OpBindWindow && r.setLocalKey(f.from.writable)
	}},
	{"wrong remote key", remoteAccess, func(_ *flow, r *request) bool {
		return r.remote.length > 0 && set(&r.RKey, r.RKey^0x80)
	}},
	{"invalidated remote key", remoteAccess, func(f *flow, r *request) bool {
		return r.remote.length > 0 && f.staleView != nil && set(&r.RKey, f.staleView.key) && set(&r.RemoteAddr, f.staleView.addr)
	}},
	{"one byte past the remote region", pastTheEnd, func(f *flow, r *request) bool {
		return (r.isWrite() || r.Op == queue.OpRead) && r.length > 1 && set(&r.RKey, f.target.key) &&
			set(&r.remote.at, f.target.at+f.target.length-r.length+1) && set(&r.RemoteAddr, f.target.address(r.remote))
	}},
	{"remote region without the right", remoteAccess, func(f *flow, r *request) bool {
		return r.remote.length > 0 && set(&r.RKey, f.to.writable) && set(&r.RemoteAddr, localBase)
	}},
	{"misaligned atomic", invalidRequest, func(_ *flow, r *request) bool {
		return (r.isAtomic() || r.Op == queue.OpAtomicWrite) && set(&r.RemoteAddr, r.RemoteAddr^4)
	}},
	{"operation disabled on the responder", invalidRequest, func(f *flow, r *request) bool {
		return f.noFlush && r.Op == queue.OpAtomicWrite && set(&r.Op, queue.OpFlush) && set(&r.SwapOrAdd, 8)
	}},
	{"invalidating a registered region", fate{status: queue.RemoteAccessError, receive: queue.LocalAccessError, partly: true},
		func(f *flow, r *request) bool {
			return f.transport == bth.RC && r.Op == queue.OpSend && set(&r.Op, queue.OpSendInvalidate) && set(&r.Immediate, f.target.key)
		}},
	{"receive too small", fate{status: queue.RemoteInvalidRequest, receive: queue.LocalLengthError, shortReceive: true, partly: true},
		func(f *flow, r *request) bool {
			return f.transport == bth.RC && !f.usesSRQ() && r.isSend() && r.length > 0
		}},
	{"read-only receive", fate{status: queue.RemoteOperationError, receive: queue.LocalProtectionError},
		func(f *flow, r *request) bool {
			return f.transport == bth.RC && !f.usesSRQ() && r.isSend() && r.length > 0
		}},
	{"no receive ever", fate{status: queue.RNRRetryExceeded, partly: true}, func(f *flow, r *request) bool {
		return f.transport == bth.RC && !f.usesSRQ() && r.takesReceive()
	}},
	{"wrong Q_Key", fate{dropped: true}, func(f *flow, r *request) bool {
		return f.transport == bth.UD && set(&r.QKey, qkey+1)
	}},
}

func set[T any](field *T, value T) bool {
	*field = value
	return true
}

func (r *request) setLocalKey(key mr.Key) bool {
	for i := range r.segments {
		r.segments[i].Key = key
	}
	return true
}

func (w *world) spoil(f *flow, r *request) {
	for range 4 {
		flaw := pick(w, flaws...)
		if !flaw.spoil(f, r) {
			continue
		}
		switch r.fate = flaw.fate; {
		case r.fate.local:
			r.packets = 0
		case f.transport != bth.RC:
			r.fate = fate{dropped: true}
		case r.fate.event == rdma.AccessError && r.Op == queue.OpWriteImm && r.packets == 1:
			r.fate.receive, r.fate.event = queue.LocalAccessError, 0
		}
		r.fate.flaw = flaw.name
		return
	}
}
