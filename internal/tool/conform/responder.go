package conform

import (
	"fmt"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
)

// Limits are what the sender is allowed.
type Limits struct {
	// Timeout is how long a packet that must come may take.
	Timeout time.Duration
	// Settle is how long packets may still come after the answer that stops them.
	Settle time.Duration
	// Quiet is how long a sender that must be silent is watched. It should exceed the sender's ACK time-out.
	Quiet time.Duration
	// Retries is how often an unanswered packet may be repeated.
	Retries int
	// RNRTimer is the code of the wait in an RNR NAK.
	RNRTimer uint8
}

// answer is an ACK or a NAK, for the packet with an index in the message.
type answer struct {
	syndrome bth.Syndrome
	index    int
}

type phase int

const (
	receiving  phase = iota
	settling         // the sender has been told to stop, and may not have heard yet
	watching         // it must be silent
	continuing       // it has been asked for another message
	finished
)

// debt is the packet that the responder waits for, and the rule that is broken if it never comes.
type debt struct {
	rule  string
	frame int
	since string
}

// responder plays one case. It has no clock and no link: it is shown the message's packets by index, and calls send,
// which returns the answer's frame number.
type responder struct {
	Case
	limits Limits
	psn    bth.PSN
	count  int // the message's packets
	send   func(answer) int
	// askMore orders a second message, of one packet, if the sender can be asked.
	askMore func() bool

	phase    phase
	deadline clock.Instant
	failure  *Failure
	skipped  string

	expected  int
	acked     int // how many packets the ACKs so far cover
	owed      debt
	provoked  bool // the case's one loss has happened
	nakSent   bool
	held      []answer
	released  bool
	copies    int // of the packet that gets RNR NAKs or silence
	firstCopy clock.Instant
	lastCopy  clock.Instant
	longest   time.Duration // between two such copies
	stopFrame int
}

func (r *responder) start(now clock.Instant) {
	r.owed = debt{rule: RuleCompletes, since: "the start"}
	r.deadline = now.Add(r.limits.Timeout)
}

func (r *responder) fail(rule string, frame int, format string, arguments ...any) {
	if r.failure == nil {
		r.failure = &Failure{rule, frame, fmt.Sprintf(format, arguments...)}
	}
	r.phase = finished
}

func (r *responder) name(index int) string {
	if index >= r.count {
		return fmt.Sprintf("PSN %d (the next message)", r.psn.Add(uint32(index)))
	}
	return fmt.Sprintf("PSN %d (packet %d of %d)", r.psn.Add(uint32(index)), index+1, r.count)
}

// receive takes a packet of the message.
func (r *responder) receive(now clock.Instant, frame, index int, ackReq bool) {
	wantsAck := ackReq || index == r.count-1
	switch {
	case r.phase == watching && r.fatal != 0:
		r.fail(RuleStopsAtNak, frame, "%s came after the fatal NAK in frame %d", r.name(index), r.stopFrame)
	case r.phase == continuing && index == r.count:
		r.send(answer{bth.Ack, index})
		r.phase = finished
	case r.phase == watching, r.phase == continuing:
		r.fail(RuleStopsAtAck, frame, "%s came again after frame %d had acknowledged the whole message", r.name(index), r.stopFrame)
	case r.phase != receiving:
		// An answer here would cover for a sender that missed the one that counts.
	case r.acks == mute:
		r.ignore(now, frame)
	case index < r.expected:
		r.duplicate(now, index, wantsAck)
	case index > r.expected:
		r.early()
	case !r.refuse(now, frame):
		r.accept(now, frame, wantsAck)
	}
}

func (r *responder) await(now clock.Instant, owed debt) {
	r.owed, r.deadline = owed, now.Add(r.limits.Timeout)
}

func (r *responder) stop(now clock.Instant, frame int) {
	r.phase, r.stopFrame, r.deadline = settling, frame, now.Add(r.limits.Settle)
}

// ignore counts the copies of a message that is never answered.
func (r *responder) ignore(now clock.Instant, frame int) {
	r.copies++
	switch {
	case r.copies > 1+r.limits.Retries:
		r.fail(RuleRetriesEnd, frame, "%s came %d times without an answer, and --retries allows %d repeats", r.name(0), r.copies, r.limits.Retries)
	case r.copies == 1:
		r.firstCopy, r.deadline = now, now.Add(r.limits.Timeout)
	default:
		// Three times the longest gap outlasts a time-out that doubles.
		r.longest = max(r.longest, now.Sub(r.lastCopy))
		r.deadline = now.Add(max(r.limits.Quiet, 3*r.longest))
	}
	r.lastCopy = now
}

// refuse reports whether the case does something to the expected packet other than take it.
func (r *responder) refuse(now clock.Instant, frame int) bool {
	switch nak := bth.RNRNak(r.limits.RNRTimer); {
	case r.expected == r.lose.index(r.count) && !r.provoked:
		r.provoked = true
		r.await(now, debt{RuleResendsOnTime, frame, "it was dropped"})
		if r.acks == stale {
			r.acknowledge(now, r.expected-1)
			r.send(answer{bth.Ack, 0})
		}
	case r.copies > 0 && now == r.lastCopy:
		// This copy came before the NAK left.
	case r.copies > 1 && now < r.lastCopy.Add(nak.RNRWait()):
		// By now the sender has timed a round trip, so this may be a probe that crossed the NAK. What follows tells.
		r.send(answer{nak, r.expected})
	case r.copies < r.rnrNaks:
		r.copies, r.lastCopy = r.copies+1, now
		since := fmt.Sprintf("the end of its RNR wait of %v (a simulator draws that out: give it --rnr-timer 1)", nak.RNRWait())
		r.await(now.Add(nak.RNRWait()), debt{RuleResendsOnRNR, r.send(answer{nak, r.expected}), since})
	case r.fatal != 0 && r.expected == middle.index(r.count):
		r.stop(now, r.send(answer{r.fatal, r.expected}))
	default:
		return false
	}
	return true
}

// early answers a gap with one NAK, and then silence.
func (r *responder) early() {
	if r.nakSent || r.loseNak {
		return
	}
	r.nakSent, r.acked = true, r.expected
	r.owed = debt{RuleResendsOnNak, r.send(answer{bth.NakSequence, r.expected}), "its sequence NAK"}
}

func (r *responder) accept(now clock.Instant, frame int, wantsAck bool) {
	index := r.expected
	r.expected++
	r.nakSent = false
	complete := r.expected == r.count
	if r.owed.rule == RuleCompletes || !r.provoked {
		r.await(now, debt{RuleCompletes, frame, "the packet before it"})
	} else {
		r.await(now, r.owed) // what followed a lost packet must come again too
	}
	switch {
	case r.acks == merged && !complete:
		r.held = []answer{{bth.Ack, index}}
		r.deadline = now.Add(r.limits.Settle) // the sender's window may be full
	case r.acks == late && !r.released:
		if wantsAck {
			r.held = append(r.held, answer{bth.Ack, index})
			r.deadline = now.Add(r.limits.Quiet)
		}
	case r.acks == loseLast && complete:
		r.await(now, debt{RuleResendsOnTime, frame, "its ACK was withheld"})
	case wantsAck:
		r.held = nil
		r.acknowledge(now, index)
	}
}

func (r *responder) duplicate(now clock.Instant, index int, wantsAck bool) {
	switch {
	case r.acks == loseLast && r.expected == r.count && index < r.acked:
		// This repeat crossed an ACK, and is not the one that the lost ACK calls for.
	case len(r.held) > 0:
		r.release(now)
	case wantsAck:
		r.acknowledge(now, r.expected-1)
	}
}

func (r *responder) release(now clock.Instant) {
	held := r.held
	r.held, r.released = nil, true
	r.await(now, r.owed)
	for _, a := range held {
		r.acknowledge(now, a.index)
	}
}

func (r *responder) acknowledge(now clock.Instant, index int) {
	frame := r.send(answer{bth.Ack, index})
	if r.acked = index + 1; r.acked == r.count {
		r.stop(now, frame)
	}
}

// tick is due at the deadline, once every packet that has arrived has been received.
func (r *responder) tick(now clock.Instant) {
	switch {
	case r.phase == settling:
		r.phase, r.deadline = watching, now.Add(r.limits.Quiet)
		if r.fatal != 0 {
			// A QP in the error state ignores this. One that lives on goes back, whether or not it has a timer.
			r.send(answer{bth.NakSequence, r.expected})
			r.askMore()
		}
	case r.phase == watching && r.fatal == 0 && r.askMore():
		// A sender that has given up is as silent as one that is done.
		r.phase, r.deadline = continuing, now.Add(r.limits.Timeout)
	case r.phase == continuing:
		r.fail(RuleGoesOn, r.stopFrame, "the message was acknowledged here, but %s did not come within %v of being asked for: the QP has failed or hangs",
			r.name(r.count), r.limits.Timeout)
	case r.phase == watching, r.acks == mute && r.copies > 1:
		r.phase = finished
	case r.acks == mute && r.copies == 1:
		r.phase, r.skipped = finished, fmt.Sprintf("the sender did not repeat its packet within %v, so it has no retries to count", r.limits.Timeout)
	case len(r.held) > 0:
		r.release(now)
	default:
		r.fail(r.owed.rule, r.owed.frame, "%s did not come within %v after %s", r.name(min(r.expected, r.count-1)), r.limits.Timeout, r.owed.since)
	}
}
