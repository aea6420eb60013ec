package sim

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
)

// judge compares a finished run with the model: the plan, executed in order on a copy of memory.
func (w *world) judge() {
	for _, f := range w.flows {
		succeeded := w.judgeRequester(f)
		if f.transport == bth.RC {
			w.judgeReliable(f, succeeded)
		} else {
			w.judgeUnreliable(f)
		}
	}
	for _, h := range w.hosts {
		if bytes.Equal(h.memory, h.model) {
			continue
		}
		at := 0
		for h.memory[at] == h.model[at] {
			at++
		}
		w.problem("memory of host %d differs from the model at byte %d", h.index, at)
	}
}

// failure returns the send completion that says why a flow failed, if there is one.
func (f *flow) failure() (queue.Completion, bool) {
	for _, c := range f.completed {
		if c.Status != queue.Success && c.Status != queue.Flushed {
			return c, true
		}
	}
	return queue.Completion{}, false
}

// executed returns how many PSNs the responder has moved past. Memory and completions must bear it out.
func (f *flow) executed() int {
	return int(testenv.Must(f.back.qp.Query()).ReceivePSN.Since(f.firstPSN))
}

// mayHaveRefused reports whether the responder has come as far as a request that ends it.
func (f *flow) mayHaveRefused() bool {
	r := f.doomed
	return r != nil && !r.fate.local && r.fate.status != queue.RNRRetryExceeded && f.executed() >= r.firstPacket
}

// judgeRequester checks the send completions and the final state. It returns how many requests succeeded.
func (w *world) judgeRequester(f *flow) (succeeded int) {
	succeeded = len(f.requests)
	if i := slices.IndexFunc(f.completed, func(c queue.Completion) bool { return c.Status != queue.Success }); i >= 0 {
		succeeded = int(f.completed[i].ID)
	}
	failure, failed := f.failure()
	left := f.completed
	for i, r := range f.requests {
		want := queue.Completion{ID: r.ID, QPN: uint32(f.qp.Number()), Kind: operations[r.Op].kind, Length: uint32(r.length)}
		switch {
		case i < succeeded:
			if w.countSuccess(f, r); r.Flags&queue.Signaled == 0 {
				continue
			}
		case failed && r.ID == failure.ID:
			want.Status = failure.Status
		default:
			want.Status = queue.Flushed
		}
		if len(left) == 0 {
			w.problem("%v: request %d never completes", f, i)
			return i
		}
		if want.Status != queue.Success {
			want.Length = left[0].Length // undefined
		}
		if left[0] != want {
			w.problem("%v: send completion %+v, want %+v", f, left[0], want)
			return min(i, succeeded)
		}
		left = left[1:]
	}
	if len(left) > 0 {
		w.problem("%v: extra send completion %+v", f, left[0])
	}
	if f.doomed != nil && int(f.doomed.ID) < succeeded {
		w.problem("%v: request %d succeeds despite its flaw: %s", f, f.doomed.ID, f.doomed.fate.flaw)
	}

	state, want := f.qp.State(), queue.ReadyToSend
	switch {
	case failed:
		w.judgeFailure(f, failure, f.requests[succeeded])
		if want = queue.Error; f.transport != bth.RC {
			want = queue.SendError
		}
	case f.back.mayHaveRefused() && (state == queue.Error || succeeded < len(f.requests)):
		w.tally["ended by the peer's bad request"]++
		want = queue.Error
	case succeeded < len(f.requests):
		w.problem("%v: request %d is flushed for no reason", f, succeeded)
	}
	if state != want {
		w.problem("%v ends in %v, want %v", f, state, want)
	}
	return succeeded
}

func (w *world) judgeFailure(f *flow, c queue.Completion, oldest *request) {
	r := f.requests[c.ID]
	_, peerFailed := f.back.failure()
	switch {
	case r == f.doomed && c.Status == r.fate.status:
		w.tally["flaw: "+r.fate.flaw]++
		if r == oldest {
			return
		}
		// The NAK may overtake an answer that was lost, and that nobody is left to repeat.
		if w.tally["flushed before a NAK"]++; r.fate.local || !oldest.isAnswered() || !f.mistreated && !f.from.refusedArrival {
			w.problem("%v: request %d is flushed before the failure of %d", f, oldest.ID, r.ID)
		}
	case c.Status != queue.RetryExceeded || r != oldest || f.transport != bth.RC:
		w.problem("%v: request %d fails with %v, which the model does not predict", f, r.ID, c.Status)
	case w.now >= w.deadAt:
		w.tally["retries exceeded: dead link"]++
	case peerFailed:
		w.tally["retries exceeded: the peer failed first"]++
	case f.mayHaveRefused() && f.back.qp.State() == queue.Error && f.mistreated && !f.heardFatalNak:
		w.tally["retries exceeded: fatal NAK lost"]++
	default:
		w.problem("%v: request %d runs out of retries for no reason", f, r.ID)
	}
}

func (w *world) countSuccess(f *flow, r *request) {
	w.tally[operations[r.Op].name]++
	count := func(name string, happened bool) {
		if happened {
			w.tally[name]++
		}
	}
	count("inline", r.inline)
	count("scatter-gather", !r.inline && len(r.segments) > 1)
	count("fenced", r.Flags&queue.Fence != 0)
	count("unsignalled", r.Flags&queue.Signaled == 0)
	count("through a window or fast region", r.after != nil)
	count("long message", r.packets > longMessage)
	count("into a shared receive queue", r.takesReceive() && f.usesSRQ())
}

func (w *world) judgeReliable(f *flow, succeeded int) {
	executed := f.executed()
	least, most := f.packets, f.packets
	if succeeded < len(f.requests) {
		least = f.requests[succeeded].firstPacket
	}
	failure, failed := f.failure()
	refused := failed && failure.Status != queue.RetryExceeded && f.doomed != nil && !f.doomed.fate.local
	if r := f.doomed; r != nil {
		if most = r.firstPacket; refused {
			least = most
		}
		if r.fate.partly || r.Op == queue.OpRead && r.fate.lastByte && !f.from.strict {
			most += r.packets - 1
		}
	}
	if executed < least || executed > most {
		w.problem("%v: the responder has executed %d PSNs, want %d to %d", f, executed, least, most)
	}

	m := responderModel{world: w, flow: f, received: f.received}
	for i, r := range f.requests {
		if r.Flags&queue.Fence != 0 && r.packets > 0 {
			m.reads = m.reads[:0]
		}
		if r == f.doomed || r.firstPacket+r.packets > executed {
			m.stopAt(r, executed-r.firstPacket, refused)
			break
		}
		m.execute(r, i < succeeded)
	}
	m.finish()
}

// responderModel executes an RC flow's requests on the model's memory.
type responderModel struct {
	world    *world
	flow     *flow
	received []queue.Completion // yet to be explained
	next     uint64             // the least ID that the next receive can have
	reads    []*request         // they may see later changes, since no fence has followed them
	events   []rdma.EventKind
}

func (m *responderModel) execute(r *request, succeeded bool) {
	f := m.flow
	remote := f.to.model[r.remote.at:][:r.remote.length]
	if r.isAtomic() || r.Op == queue.OpRead {
		if succeeded {
			f.from.scatter(r.local, 0, remote)
		} else {
			f.from.permit(r.local, remote)
		}
	}
	word := binary.NativeEndian
	switch {
	case r.Op == queue.OpRead:
		m.reads = append(m.reads, r)
		return
	case r.isWrite():
		copy(remote, f.from.gather(r.local))
	case r.Op == queue.OpFetchAdd:
		word.PutUint64(remote, word.Uint64(remote)+r.SwapOrAdd)
	case r.Op == queue.OpAtomicWrite:
		word.PutUint64(remote, r.SwapOrAdd)
	case r.Op == queue.OpCompareSwap && word.Uint64(remote) == r.Compare:
		m.world.tally["compare and swap that swaps"]++
		word.PutUint64(remote, r.SwapOrAdd)
	}
	m.showToReads()
	if !r.takesReceive() {
		return
	}
	if into := m.takeReceive(f.receiveCompletion(r)); into != nil && r.isSend() {
		f.to.scatter(into.extents, 0, f.from.gather(r.local))
	}
}

func (m *responderModel) showToReads() {
	for _, read := range m.reads {
		if m.flow.from.permit(read.local, m.flow.to.model[read.remote.at:][:read.length]) {
			m.world.tally["READ that sees a later change"]++
		}
	}
}

func (f *flow) receiveCompletion(r *request) queue.Completion {
	c := queue.Completion{Kind: queue.KindReceive, Length: uint32(r.length), QPN: uint32(f.back.qp.Number())}
	switch r.Op {
	case queue.OpWriteImm:
		c.Kind, c.Flags, c.Immediate = queue.KindReceiveWriteImm, queue.WithImmediate, r.Immediate
	case queue.OpSendImm:
		c.Flags, c.Immediate = queue.WithImmediate, r.Immediate
	case queue.OpSendInvalidate:
		c.Flags, c.Immediate = queue.WithInvalidate, r.Immediate
	}
	return c
}

// takeReceive checks the next receive completion, and returns its buffer. Which buffers of a shared queue
// a queue pair gets is a matter of timing, but they come in order, and each to one taker.
func (m *responderModel) takeReceive(want queue.Completion) *receive {
	f := m.flow
	if len(m.received) == 0 {
		m.world.problem("%v: receive completion %+v is missing", f, want)
		return nil
	}
	got := m.received[0]
	m.received = m.received[1:]
	if want.ID = m.next; f.usesSRQ() {
		want.ID = max(got.ID, m.next)
	}
	if want.Status != queue.Success {
		got = queue.Completion{ID: got.ID, Status: got.Status} // the rest is undefined
	}
	if got != want || f.receives.receives[got.ID].used {
		m.world.problem("%v: receive completion %+v, want %+v, once", f, got, want)
		return nil
	}
	m.next = got.ID + 1
	f.receives.receives[got.ID].used = true
	return &f.receives.receives[got.ID]
}

// stopAt accounts for the first request that the responder has not executed to its end.
func (m *responderModel) stopAt(r *request, packets int, refused bool) {
	f := m.flow
	if packets < 0 || r.fate.local {
		return
	}
	if r.Op == queue.OpRead && packets > 0 { // it was asked for in parts
		f.from.permit(r.local, f.to.model[r.remote.at:][:min(r.length, packets*f.mtu)])
		m.world.tally["READ that ends between its parts"]++
	}
	if r.isWrite() && packets > 0 {
		copy(f.to.model[r.remote.at:], f.from.gather(r.local)[:min(r.length, packets*f.mtu)])
		m.showToReads()
	}
	// Without the requester's word for it, the refusal shows only on the responder's side.
	status := queue.Flushed
	if r.fate.receive != queue.Success && (refused || len(m.received) > 0 && m.received[0].Status != queue.Flushed) {
		status = r.fate.receive
	}
	if r.fate.event != 0 && (refused || slices.Contains(f.events, r.fate.event)) {
		m.events = append(m.events, r.fate.event)
	}
	// A packet that found its memory not ready has taken a receive all the same.
	mayHold := f.to.refusedArrival && r.takesReceive() && (f.back.qp.State() != queue.Error || len(m.received) > 0)
	var into *receive
	switch {
	case status == queue.Flushed && (!r.isSend() || packets == 0) && !mayHold:
	case status != queue.Flushed || f.back.qp.State() == queue.Error:
		into = m.takeReceive(queue.Completion{Status: status})
	default: // the responder still holds the buffer, and no completion says which
		for i := range f.receives.receives {
			if buffer := &f.receives.receives[i]; !buffer.used && (f.usesSRQ() || uint64(i) == m.next) {
				f.to.permit(buffer.extents, f.from.gather(r.local))
			}
		}
	}
	if into != nil && r.isSend() {
		f.to.permit(into.extents, f.from.gather(r.local))
	}
}

func (m *responderModel) finish() {
	f := m.flow
	if f.back.qp.State() == queue.Error {
		if f.usesSRQ() {
			m.events = append(m.events, rdma.LastReceive)
		}
		for i := m.next; !f.usesSRQ() && i < uint64(len(f.receives.receives)); i++ {
			m.takeReceive(queue.Completion{Status: queue.Flushed})
		}
	}
	if len(m.received) > 0 {
		m.world.problem("%v: extra receive completion %+v", f, m.received[0])
	}
	if !slices.Equal(f.events, m.events) {
		m.world.problem("%v: the responder's events are %v, want %v", f, f.events, m.events)
	}
}

// delivery is the arrival of an intact UC or UD packet.
type delivery struct {
	packet   int
	receives int // posted by then
}

// judgeUnreliable plays the packets that arrived, in the order in which they did.
func (w *world) judgeUnreliable(f *flow) {
	m := responderModel{world: w, flow: f, received: f.received}
	continues := -1 // the packet that the message in progress needs next
	for _, d := range f.deliveries {
		i := slices.IndexFunc(f.requests, func(r *request) bool { return d.packet < r.firstPacket+r.packets })
		if i < 0 {
			w.problem("%v sends packet %d, which belongs to no request", f, d.packet)
			return
		}
		r := f.requests[i]
		wanted := d.packet == r.firstPacket || d.packet == continues
		if continues = -1; r.fate.dropped {
			w.tally["flaw: "+r.fate.flaw]++
		} else if wanted && m.place(r, d) {
			continues = d.packet + 1
		}
	}
	m.finish()
}

// place reports whether a UC or UD packet found room.
func (m *responderModel) place(r *request, d delivery) bool {
	f := m.flow
	offset := (d.packet - r.firstPacket) * f.mtu
	payload := f.from.gather(r.local)[offset:min(r.length, offset+f.mtu)]
	last := d.packet == r.firstPacket+r.packets-1
	completes := last && r.takesReceive()
	if (r.isSend() || completes) && m.next >= uint64(d.receives) {
		m.world.tally["dropped for want of a receive"]++
		return false
	}
	want := f.receiveCompletion(r)
	if f.transport == bth.UD {
		offset, want.Length = rdma.GRHSize, want.Length+rdma.GRHSize
		want.Flags, want.SourceQPN, want.OverIPv6 = want.Flags|queue.WithGRH, uint32(f.qp.Number()), f.to.addr.Is6()
	}
	if r.isWrite() {
		copy(f.to.model[r.remote.at+offset:], payload)
	} else {
		into := &f.receives.receives[m.next]
		if offset+len(payload) > into.size {
			return false
		}
		if f.to.scatter(into.extents, offset, payload); f.transport == bth.UD {
			m.acceptNetworkHeader(into)
		}
	}
	if completes {
		m.world.tally["received on "+f.transport.String()]++
		m.takeReceive(want)
	}
	return true
}

// acceptNetworkHeader takes the 40 bytes as they are, if they end in the two addresses.
func (m *responderModel) acceptNetworkHeader(into *receive) {
	f := m.flow
	area := gather(f.to.memory, into.extents)[:rdma.GRHSize]
	if bytes.HasSuffix(area, append(f.from.addr.AsSlice(), f.to.addr.AsSlice()...)) {
		f.to.scatter(into.extents, 0, area)
	}
}

func gather(memory []byte, parts []extent) []byte {
	if len(parts) == 1 {
		return memory[parts[0].at:][:parts[0].length]
	}
	length := 0
	for _, e := range parts {
		length += e.length
	}
	data := make([]byte, 0, length)
	for _, e := range parts {
		data = append(data, memory[e.at:][:e.length]...)
	}
	return data
}

func (h *host) gather(parts []extent) []byte { return gather(h.model, parts) }

// scatter writes to the model's memory.
func (h *host) scatter(parts []extent, offset int, data []byte) {
	for _, e := range parts {
		skip := min(offset, e.length)
		offset -= skip
		data = data[copy(h.model[e.at+skip:e.at+e.length], data):]
	}
}

// permit lets each byte of a buffer be either what the model has or what data has. It reports whether
// any was the latter.
func (h *host) permit(parts []extent, data []byte) (some bool) {
	for _, e := range parts {
		n := min(e.length, len(data))
		if got, model := h.memory[e.at:][:n], h.model[e.at:][:n]; !bytes.Equal(got, model) {
			for i := range got {
				if got[i] == data[i] && got[i] != model[i] {
					model[i], some = got[i], true
				}
			}
		}
		data = data[n:]
	}
	return some
}
