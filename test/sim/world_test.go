package sim

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
)

// maxSteps is far more than any connection's plan needs; a run that takes more is going in circles.
const maxSteps = 100_000

// crowdTurn is how many steps pass between the turns of a crowd's programs, which would otherwise take most of the time.
const crowdTurn = 32

// buffers pass from seed to seed, which spares the garbage collector.
type buffers struct {
	noise         []byte
	memory, model [2][]byte
	reservation   []byte
	frames        []byte
	packets       []packet
	inbound       [2][]frame
	completions   [maxConnections * completionsEach]queue.Completion
}

func newBuffers() *buffers {
	b := &buffers{noise: make([]byte, 2*maxExtent), reservation: make([]byte, 1<<16)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(b.noise)
	for i := range b.memory {
		b.memory[i], b.model[i] = make([]byte, memorySize), make([]byte, memorySize)
	}
	return b
}

// join returns a copy of head and tail that lasts until the next seed.
func (b *buffers) join(head, tail []byte) []byte {
	start := len(b.frames)
	b.frames = append(append(b.frames, head...), tail...)
	return b.frames[start:len(b.frames):len(b.frames)]
}

// world is one seed's run.
type world struct {
	random  *rand.Rand
	buffers *buffers
	tally   map[string]int
	now     clock.Instant
	hosts   [2]*host
	flows   []*flow
	active  []*flow // those whose programs have something left to do

	connections  int
	crowded      bool
	unmapped     bool // most regions are backings
	channel      channel
	faultPercent int
	tightLink    bool
	deadAt       clock.Instant
	plant        bth.Opcode // the request that the wire keeps a specimen of

	referees *referees // nil for none

	digest   uint64 // of every packet and completion, with its time
	problems []error
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

func pick[T any](w *world, from ...T) T { return from[w.random.IntN(len(from))] }

func (w *world) record(value uint64) { w.digest = (w.digest^value)*0x100000001B3 + uint64(w.now) }

func (w *world) problem(format string, args ...any) {
	w.problems = append(w.problems, fmt.Errorf(format, args...))
}

func (w *world) trace(format string, args ...any) {
	if *trace {
		fmt.Printf("%12v  %s\n", time.Duration(w.now), fmt.Sprintf(format, args...))
	}
}

// run steps both hosts until nothing more can happen.
func (w *world) run() {
	for step := range maxSteps * w.connections {
		programsDue := !w.crowded || step%crowdTurn == 0
		busy := programsDue && w.stepPrograms()
		for _, h := range w.hosts {
			busy = w.oneIn(8) || w.step(h) || busy // a host that skips a step finds a larger batch
		}
		next := w.now.Add(time.Microsecond)
		if !busy {
			next = max(next, w.nextEvent(programsDue))
		}
		if next != clock.Never {
			w.now = next
		} else if programsDue {
			return
		}
	}
	w.problem("still busy after %d steps", maxSteps*w.connections)
}

func (w *world) stepPrograms() (busy bool) {
	w.active = slices.DeleteFunc(w.active, (*flow).hasNothingToDo)
	for _, f := range w.active {
		busy = w.postReceives(f.receives) || busy
		busy = w.postRequests(f) || busy
		busy = w.pauseOrResume(f) || busy
	}
	return busy
}

func (f *flow) hasNothingToDo() bool {
	return f.posted == len(f.requests) && f.receives.posted == len(f.receives.receives) && f.pause == running && f.pauseAt == clock.Never
}

func (w *world) nextEvent(ofPrograms bool) clock.Instant {
	next := clock.Never
	future := func(t clock.Instant) {
		if t > w.now {
			next = min(next, t)
		}
	}
	for _, h := range w.hosts {
		next = min(next, h.device.Deadline(), h.port.nextArrival())
		if len(h.parked) > 0 {
			next = min(next, h.readStall.until)
		}
	}
	if !ofPrograms {
		return next
	}
	for _, f := range w.active {
		future(f.postAt)
		future(f.pauseAt)
		future(f.receives.postAt)
	}
	return next
}

func (w *world) step(h *host) bool {
	if h.port.room = math.MaxInt; w.tightLink {
		h.port.room = w.random.IntN(6)
	}
	w.ringParked(h)
	busy := h.device.Step(w.now)
	if h.gathered > 0 {
		w.problem("host %d ends a step with %d bytes that have not landed", h.index, h.gathered)
	}
	for _, c := range w.buffers.completions[:h.cq.Poll(w.buffers.completions[:])] {
		busy = true
		w.record(c.ID<<8 | uint64(c.Status))
		if *trace {
			w.trace("host %d completes %+v", h.index, c)
		}
		f := h.flowFrom(c.QPN)
		if c.Kind >= queue.KindReceive {
			f.back.received = append(f.back.received, c)
			continue
		}
		f.completed = append(f.completed, c)
		f.requests[c.ID].seen = true
		if f.pause == drained && c.Status == queue.Success {
			w.problem("%v completes request %d after its drained event", f, c.ID)
		}
	}
	return w.takeEvents(h) || busy
}

func (w *world) takeEvents(h *host) (some bool) {
	for ; len(h.device.Events()) > 0; some = true {
		event := <-h.device.Events()
		if event.Kind == rdma.OffloadRefused { // loss can fail every trial of trains
			continue
		}
		f := h.flowFrom(event.Number)
		if event.Kind == rdma.Drained && f.pause == draining {
			f.pause, f.pauseAt = drained, w.now.Add(w.upTo(100*time.Microsecond))
			w.tally["drained and resumed"]++
			continue
		}
		f.back.events = append(f.back.events, event.Kind)
	}
	return some
}

func (w *world) postReceives(q *receiveQueue) (some bool) {
	for ; q.posted < len(q.receives) && q.postAt <= w.now; q.posted++ {
		testenv.Check(q.post(uint64(q.posted), q.receives[q.posted].segments...))
		if some = true; q.late && w.oneIn(3) {
			q.postAt = w.now.Add(w.upTo(300 * time.Microsecond))
		}
	}
	return some
}

func (w *world) postRequests(f *flow) (some bool) {
	for ; f.posted < len(f.requests) && f.postAt <= w.now; f.posted++ {
		r := f.requests[f.posted]
		if r.after != nil && !r.after.seen {
			break
		}
		var err error
		if r.inline {
			err = f.qp.PostInline(&r.Send, f.from.gather(r.local))
		} else {
			err = f.qp.PostSend(&r.Send, r.segments...)
		}
		if errors.Is(err, queue.ErrFull) {
			break
		}
		testenv.Check(err)
		if some = true; w.oneIn(6) {
			f.postAt = w.now.Add(w.upTo(30 * time.Microsecond))
		}
	}
	return some
}

type pause uint8

const (
	running pause = iota
	draining
	drained
)

// pauseOrResume takes a queue pair to SQD at its planned time, and back a while after it has drained.
func (w *world) pauseOrResume(f *flow) bool {
	if f.pauseAt > w.now {
		return false
	}
	f.pauseAt = clock.Never
	var a rdma.Attributes
	switch f.qp.State() {
	case queue.ReadyToSend:
		f.pause, a.State, a.NotifyDrain = draining, queue.SendDrained, true
		testenv.Check(f.qp.Modify(background, a, rdma.SetState|rdma.SetNotifyDrain))
		w.takeEvents(f.from)
	case queue.SendDrained:
		f.pause, a.State = running, queue.ReadyToSend
		testenv.Check(f.qp.Modify(background, a, rdma.SetState))
	}
	w.trace("%v is in %v", f, f.qp.State())
	return true
}
