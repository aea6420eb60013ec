package conform

import (
	"fmt"
	"slices"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/referee"
)

// maxFrames bounds a case against a sender that never stops.
const maxFrames = 1 << 14

// trial is one run of a case. It records and judges each packet, and shows the responder those that are sound.
type trial struct {
	bench     *Bench
	wire      wire
	order     Order
	senderQPN bth.QPN
	responder responder
	referee   *referee.Referee
	patterns  []pattern.Width // that the payload has fitted so far
	continued bool            // a second message has been asked for
	err       error           // from asking for it

	began   clock.Instant
	epoch   time.Time // the same moment, for the capture
	elapsed time.Duration
	frames  []captured
}

func newTrial(b *Bench, c Case) *trial {
	t := &trial{
		bench: b, wire: wire{link: b.Link, hop: b.Hop}, order: b.order(c), began: b.Now(), epoch: time.Now(),
		patterns: []pattern.Width{pattern.Counting, pattern.Bits64, pattern.Bits512},
		referee:  referee.New(referee.Options{Lossless: true, MTU: b.MTU}),
	}
	t.responder = responder{Case: c, limits: b.Limits, psn: t.order.PSN, send: t.answer, askMore: t.askMore}
	t.setMTU(b.MTU)
	return t
}

func (t *trial) setMTU(mtu bth.MTU) {
	t.order.MTU, t.responder.count = mtu, int(max(mtu, bth.MinMTU).Packets(t.order.Length))
}

func (t *trial) askMore() bool {
	next := t.order
	next.Length, next.Immediate = short, false
	t.continued, t.err = t.bench.Sender.Continue(next)
	return t.continued
}

// record returns the frame's number.
func (t *trial) record(now clock.Instant, p packet) int {
	t.frames = append(t.frames, captured{t.epoch.Add(now.Sub(t.began)), p})
	return len(t.frames)
}

// receive records a whole batch before it answers any of it, since none of the batch can be a reaction to those answers.
func (t *trial) receive(now clock.Instant, packets []packet) {
	var sound []arrival
	for _, p := range packets {
		if t.responder.phase == finished || bth.Header(p.transport).DestQP() != t.order.QPN {
			continue
		}
		if a, ok := t.inspect(now, p); ok {
			sound = append(sound, a)
		}
	}
	for _, a := range sound {
		if a.overrun {
			t.send(answer{bth.NakRemoteAccess, a.index})
		} else {
			t.responder.receive(now, a.frame, a.index, a.ackReq)
		}
	}
}

// arrival is a packet that may need an answer.
type arrival struct {
	frame, index int
	ackReq       bool
	// overrun starts a message that nobody asked for, which is how the 44-byte FPGA goes on until a NAK stops it.
	overrun bool
}

func (t *trial) inspect(now clock.Instant, p packet) (arrival, bool) {
	r, frame := &t.responder, t.record(now, p)
	var parsed bth.Packet
	switch err := parsed.Parse(p.transport); {
	case !icrc.Holds(p.network, p.transport):
		r.fail(RuleICRC, frame, "the packet's ICRC is wrong")
	case err != nil:
		r.fail(RuleAsOrdered, frame, "%v", err)
	case frame >= maxFrames:
		r.fail(RuleRetriesEnd, frame, "the sender is still sending after %d frames, for a message of %d packets", frame, r.count)
	}
	if r.phase == finished {
		return arrival{}, false
	}
	if mtu := bth.MTU(len(parsed.Payload)); t.order.MTU == 0 && mtu.Valid() {
		t.setMTU(mtu)
	}
	a := arrival{frame: frame, index: int(parsed.PSN().Sub(t.order.PSN)), ackReq: parsed.AckReq()}
	if a.index >= r.count && t.bench.Sender.Overruns() {
		a.overrun = r.fatal == 0 || r.phase != watching
		return a, parsed.Traits.Any(bth.Starts)
	}
	t.judge(frame, p)
	if t.continued && a.index == r.count {
		return a, true
	}
	if difference := t.differs(&parsed, a.index); difference != "" {
		r.fail(RuleAsOrdered, frame, "%s", difference)
	} else if t.bench.Verify {
		t.verify(frame, a.index, parsed.Payload)
	}
	return a, true
}

// judge shows the referee a frame that parses.
func (t *trial) judge(frame int, p packet) {
	seen := referee.Packet{Frame: frame, Time: t.frames[frame-1].at, Source: p.network.Source(), Dest: p.network.Destination()}
	if seen.Parse(p.transport) == nil {
		t.uphold(t.referee.See(seen))
	}
}

// uphold keeps the earliest failure, of which later ones may be mere results.
func (t *trial) uphold(violations []referee.Violation) {
	r := &t.responder
	for _, v := range violations {
		if r.failure == nil || v.Frame < r.failure.Frame {
			r.failure, r.phase = &Failure{string(v.Rule), v.Frame, v.Text}, finished
		}
	}
}

// differs says how a packet is not the ordered message's packet at an index.
func (t *trial) differs(p *bth.Packet, index int) string {
	o, count := &t.order, t.responder.count
	if index < 0 || index >= count {
		return fmt.Sprintf("PSN %d is outside the message, which runs from %d to %d", p.PSN(), o.PSN, o.PSN.Add(uint32(count-1)))
	}
	name := t.responder.name(index)
	if want := o.opcode(index == 0, index == count-1); p.Opcode() != want {
		return fmt.Sprintf("%s is %v, and should be %v at path MTU %d", name, p.Opcode(), want, o.MTU)
	}
	if want := min(int(o.MTU), int(o.Length)-index*int(o.MTU)); len(p.Payload) != want {
		return fmt.Sprintf("%s has %d bytes, and should have %d at path MTU %d", name, len(p.Payload), want, o.MTU)
	}
	if got, want := p.RETH(), (bth.RETH{Addr: o.Addr, RKey: o.RKey, Length: o.Length}); p.Traits.Any(bth.HasRETH) && got != want {
		return fmt.Sprintf("%s writes %d bytes at %#x with R_Key %#x, and should write %d at %#x with %#x",
			name, got.Length, got.Addr, got.RKey, want.Length, want.Addr, want.RKey)
	}
	return ""
}

// opcode is that of a packet which starts the message, ends it, or does both or neither.
func (o Order) opcode(starts, ends bool) bth.Opcode {
	opcode := bth.SendMiddle
	switch {
	case starts && ends:
		opcode = bth.SendOnly
	case starts:
		opcode = bth.SendFirst
	case ends:
		opcode = bth.SendLast
	}
	if ends && o.Immediate {
		opcode++
	}
	if !o.Send {
		opcode += bth.WriteFirst - bth.SendFirst
	}
	return opcode
}

func (t *trial) verify(frame, index int, payload []byte) {
	offset, furthest := index*int(t.order.MTU), 0
	t.patterns = slices.DeleteFunc(t.patterns, func(w pattern.Width) bool {
		at := w.FirstMismatch(payload, uint64(offset))
		furthest = max(furthest, at)
		return at >= 0
	})
	if len(t.patterns) == 0 {
		t.responder.fail(RulePattern, frame, "from offset %d, in %s, the message fits none of the FPGA's patterns", offset+furthest, t.responder.name(index))
	}
}

// answer sends, records and judges one of the responder's answers.
func (t *trial) answer(a answer) int {
	frame, p := t.send(a)
	if frame != 0 {
		t.judge(frame, p)
	}
	return frame
}

// send returns frame 0 if the link is full, which is a loss like any other.
func (t *trial) send(a answer) (int, packet) {
	header := bth.Fields{Opcode: bth.Acknowledge, MigReq: true, PKey: bth.DefaultPKey, DestQP: t.senderQPN, PSN: t.order.PSN.Add(uint32(a.index))}
	aeth := bth.AETH{Syndrome: a.syndrome}
	if a.syndrome.IsAck() && a.index >= t.responder.count-1 {
		aeth.MSN = uint32(a.index - t.responder.count + 2) // a second message has one packet
	}
	p := t.wire.seal(aeth.Append(header.Append(nil)))
	now := t.bench.Now() // before it leaves, so that no wait is measured short
	if !t.wire.send(p) {
		return 0, p
	}
	return t.record(now, p), p
}

// end stops a sender that a failure has left in the middle of its message.
func (t *trial) end() {
	r := &t.responder
	t.uphold(t.referee.Finish().Violations)
	if r.failure != nil && len(t.frames) > 0 && r.acked < r.count {
		t.send(answer{bth.NakRemoteOperational, min(r.expected, r.count-1)})
	}
	t.elapsed = t.bench.Now().Sub(t.began)
}

func (t *trial) result() Result {
	r := &t.responder
	return Result{Case: r.Name, Failure: r.failure, Skipped: r.skipped, Elapsed: t.elapsed, frames: t.frames}
}
