package sim

import (
	"slices"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
)

// view is memory as a key shows it.
type view struct {
	extent
	addr  uint64
	key   mr.Key
	kind  mr.Kind
	grant *request // the bind or fast registration that makes it
}

type request struct {
	queue.Send
	segments []queue.Segment
	inline   bool
	after    *request // the peer's request that must complete before this one is posted
	seen     bool     // it has completed

	local       []extent
	remote      extent
	length      int
	firstPacket int
	packets     int
	fate        fate
}

type operation struct {
	name string
	kind queue.Kind
}

var operations = map[queue.Op]operation{
	queue.OpWrite:           {"WRITE", queue.KindWrite},
	queue.OpWriteImm:        {"WRITE with immediate", queue.KindWrite},
	queue.OpSend:            {"SEND", queue.KindSend},
	queue.OpSendImm:         {"SEND with immediate", queue.KindSend},
	queue.OpSendInvalidate:  {"SEND with invalidate", queue.KindSend},
	queue.OpRead:            {"READ", queue.KindRead},
	queue.OpCompareSwap:     {"compare and swap", queue.KindCompareSwap},
	queue.OpFetchAdd:        {"fetch and add", queue.KindFetchAdd},
	queue.OpAtomicWrite:     {"ATOMIC WRITE", queue.KindAtomicWrite},
	queue.OpFlush:           {"FLUSH", queue.KindFlush},
	queue.OpBindWindow:      {"bind", queue.KindBindWindow},
	queue.OpFastRegister:    {"fast registration", queue.KindFastRegister},
	queue.OpLocalInvalidate: {"local invalidation", queue.KindLocalInvalidate},
}

var repertoire = map[bth.Transport][]queue.Op{
	bth.UD: {queue.OpSend, queue.OpSendImm},
	bth.UC: {queue.OpSend, queue.OpSendImm, queue.OpWrite, queue.OpWriteImm},
	bth.RC: {
		queue.OpSend, queue.OpSendImm, queue.OpSendInvalidate, queue.OpWrite, queue.OpWrite, queue.OpWriteImm,
		queue.OpRead, queue.OpRead, queue.OpRead, queue.OpCompareSwap, queue.OpFetchAdd, queue.OpAtomicWrite,
		queue.OpFlush, queue.OpBindWindow, queue.OpFastRegister,
	},
}

func (r *request) is(ops ...queue.Op) bool { return slices.Contains(ops, r.Op) }
func (r *request) isSend() bool            { return r.is(queue.OpSend, queue.OpSendImm, queue.OpSendInvalidate) }
func (r *request) isWrite() bool           { return r.is(queue.OpWrite, queue.OpWriteImm) }
func (r *request) isAtomic() bool          { return r.is(queue.OpCompareSwap, queue.OpFetchAdd) }
func (r *request) takesReceive() bool      { return r.isSend() || r.Op == queue.OpWriteImm }

func (r *request) isAnswered() bool {
	return r.isAtomic() || r.is(queue.OpRead, queue.OpFlush, queue.OpAtomicWrite)
}

// plan makes the requests of both directions in one order, so that none waits for a later one.
func (w *world) plan(a, b *flow) {
	flawed := w.oneIn(3)
	for range 1 + w.random.IntN(maxRequests) {
		f := pick(w, a, b)
		r := w.newRequest(f, pick(w, repertoire[f.transport]...))
		if flawed && f.doomed == nil && w.oneIn(4) {
			w.spoil(f, r)
		}
		w.add(f, r)
	}
	for _, f := range [...]*flow{a, b} {
		if len(f.requests) > 0 {
			f.requests[len(f.requests)-1].Flags |= queue.Signaled
		}
		w.addReceive(f, f.mtu+rdma.GRHSize, f.to.writable) // for a message that arrives once too often
		if f.firstPSN.Add(uint32(f.packets)) < f.firstPSN {
			w.tally["PSN wrap"]++
		}
	}
}

func (w *world) add(f *flow, r *request) {
	r.ID, r.firstPacket = uint64(len(f.requests)), f.packets
	f.requests, f.packets = append(f.requests, r), f.packets+r.packets
	if r.fate.status != queue.Success {
		f.doomed = r
	}
	if r.takesReceive() {
		size, key := r.length+pick(w, 0, 0, 1, 50), f.to.writable
		switch {
		case r.fate.shortReceive:
			size = w.random.IntN(r.length)
		case r.fate.receive == queue.LocalProtectionError:
			key = f.to.readOnly
		case r.Op == queue.OpWriteImm:
			size = pick(w, 0, 16)
		}
		if f.transport == bth.UD {
			size += rdma.GRHSize
		}
		w.addReceive(f, size, key)
	}
	if *trace {
		w.trace("%v plans %s at PSN %d: %+v", f, operations[r.Op].name, f.firstPSN.Add(uint32(r.firstPacket)), *r)
	}
}

func (w *world) addReceive(f *flow, size int, key mr.Key) {
	if f.runsOutOfRNRRetries() {
		return
	}
	if f.usesSRQ() {
		size = sharedReceive
	}
	r := receive{size: size}
	r.extents, r.segments = w.scatterList(f.to, size, key)
	f.receives.receives = append(f.receives.receives, r)
}

// split cuts a length into parts, of which some may be empty.
func (w *world) split(length int) []extent {
	parts := make([]extent, pick(w, 1, 1, 2, maxSegments))
	for i := range parts[1:] {
		parts[i].length = w.random.IntN(length + 1)
		length -= parts[i].length
	}
	parts[len(parts)-1].length = length
	return parts
}

func (w *world) scatterList(h *host, length int, key mr.Key) ([]extent, []queue.Segment) {
	parts := w.split(length)
	for i := range parts {
		parts[i] = w.allocate(h, parts[i].length)
	}
	return parts, view{addr: localBase, key: key}.segments(parts...)
}

func (v view) address(e extent) uint64 { return v.addr + uint64(e.at-v.at) }

func (v view) segments(parts ...extent) []queue.Segment {
	segments := make([]queue.Segment, len(parts))
	for i, e := range parts {
		segments[i] = queue.Segment{Addr: v.address(e), Length: uint32(e.length), Key: v.key}
	}
	return segments
}

// within places a length in an extent, often at one of its ends.
func (w *world) within(e extent, length int) extent {
	slack := e.length - length
	return extent{e.at + pick(w, 0, slack, w.random.IntN(slack+1)), length}
}

func (w *world) messageLength(f *flow, most int) int {
	edge := f.mtu*pick(w, 1, 1, 2) + pick(w, -1, 0, 1)
	return min(most, pick(w, w.random.IntN(4), w.random.IntN(100), w.random.IntN(maxInline), edge, w.random.IntN(most+1)))
}

func (w *world) newRequest(f *flow, op queue.Op) *request {
	r := &request{packets: 1, Send: queue.Send{
		Op: op, Immediate: w.random.Uint32(), AddressHandle: f.handle, RemoteQPN: uint32(f.back.qp.Number()), QKey: qkey,
		Flags: pick(w, queue.Signaled, queue.Signaled, 0) | pick(w, queue.Fence, queue.Solicited, 0, 0, 0, 0),
	}}
	v := f.target
	if len(f.views) > 0 && w.oneIn(2) {
		v = pick(w, f.views...)
	}
	if op == queue.OpFlush && f.noFlush {
		r.Op = queue.OpRead
	}
	switch {
	case op == queue.OpFastRegister && w.oneIn(2):
		w.planFastSource(f, r)
	case r.is(queue.OpBindWindow, queue.OpFastRegister):
		w.planLoan(f, r)
	case r.isSend():
		w.planSend(f, r)
	case r.isWrite():
		r.aim(v, w.within(v.extent, w.messageLength(f, v.length)))
		w.planPayload(f, r, r.remote.length)
	case r.Op == queue.OpRead:
		r.aim(v, w.within(v.extent, w.messageLength(f, v.length)))
		w.planSink(f, r)
	case r.Op == queue.OpFlush:
		r.aim(v, w.within(v.extent, w.messageLength(f, v.length)))
		r.Immediate, r.SwapOrAdd = pick[uint32](w, 0x01, 0x11), uint64(r.remote.length)
	default:
		// Few words and few values, so that atomics meet and comparisons succeed.
		r.aim(v, extent{v.at + pick(w, 0, 0, 8, v.length-8), 8})
		r.SwapOrAdd, r.Compare = pick(w, 1, 2, w.random.Uint64()), pick[uint64](w, 1, 2)
		if r.isAtomic() {
			w.planSink(f, r)
		}
	}
	return r
}

func (r *request) aim(v view, at extent) {
	r.remote, r.RemoteAddr, r.RKey, r.after = at, v.address(at), v.key, v.grant
}

func (r *request) setLength(f *flow, length int) {
	r.length, r.packets = length, max(1, (length+f.mtu-1)/f.mtu)
}

func (w *world) planSink(f *flow, r *request) {
	r.setLength(f, r.remote.length)
	r.local, r.segments = w.scatterList(f.from, r.length, f.from.writable)
}

func (w *world) planPayload(f *flow, r *request, length int) {
	r.setLength(f, length)
	source := view{extent: f.from.source, addr: localBase + uint64(f.from.source.at), key: f.from.readOnly}
	if f.fastSource != nil {
		source = *f.fastSource
	}
	r.local = w.split(length)
	for i := range r.local {
		r.local[i] = w.within(source.extent, r.local[i].length)
	}
	r.segments, r.inline = source.segments(r.local...), length <= maxInline && w.oneIn(3)
}

func (w *world) planSend(f *flow, r *request) {
	most := f.target.length
	if f.usesSRQ() {
		most = sharedReceive
	} else if f.transport == bth.UD {
		most = f.mtu
	}
	w.planPayload(f, r, w.messageLength(f, most))
	if r.Op != queue.OpSendInvalidate {
		return
	}
	i := slices.IndexFunc(f.views, func(v view) bool { return v.kind != mr.Window1 })
	if i < 0 {
		r.Op = queue.OpSend
		return
	}
	v := f.views[i]
	r.Immediate, r.after = v.key, v.grant
	r.Flags |= queue.Fence // an earlier READ may have to be repeated, with this key
	f.views, f.staleView = slices.Delete(f.views, i, i+1), &v
}

// planLoan gives the peer a new key to part of its target.
func (w *world) planLoan(f *flow, r *request) {
	target := f.back.target
	skip := 8 * w.random.IntN(8)
	v := view{extent: extent{target.at + skip, target.length - skip - 8*w.random.IntN(8)}, kind: mr.Fast, addr: 0x5000, grant: r}
	r.Access = uint32(mr.Remote | mr.LocalWrite)
	if r.Op == queue.OpBindWindow {
		v.kind, v.addr, r.Access = pick(w, mr.Window1, mr.Window2), target.address(v.extent), uint32(mr.Remote)
	}
	if v.kind != mr.Window1 && w.oneIn(3) {
		v.addr, r.Access = 0, r.Access|uint32(mr.ZeroBased)
	}
	r.RKey = testenv.Must(f.from.pd.Allocate(v.kind)).Key
	v.key = mr.NextKey(r.RKey)
	r.Immediate, r.RemoteAddr, r.segments, r.packets = v.key, v.addr, target.segments(v.extent), 0
	r.Flags |= queue.Signaled
	f.back.views = append(f.back.views, v)
}

// planFastSource registers the memory that later requests send from, or invalidates it again.
func (w *world) planFastSource(f *flow, r *request) {
	if r.packets = 0; f.fastSource != nil {
		r.Op, r.Immediate, f.fastSource = queue.OpLocalInvalidate, f.fastRegion, nil
		return
	}
	if f.fastRegion == 0 {
		f.fastRegion = testenv.Must(f.from.pd.Allocate(mr.Fast)).Key
	}
	r.RKey, f.fastRegion = f.fastRegion, mr.NextKey(f.fastRegion)
	f.fastSource = &view{extent: f.from.source, addr: 0x9001, key: f.fastRegion}
	r.Immediate, r.RemoteAddr = f.fastRegion, f.fastSource.addr
	r.segments = view{addr: localBase, key: f.from.readOnly}.segments(f.from.source)
}
