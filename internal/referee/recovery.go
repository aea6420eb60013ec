package referee

import (
	"cmp"
	"time"

	"github.com/roced/roced/internal/bth"
)

const (
	// habit is how many lapses, for each right reaction and one more, loss no longer explains.
	habit = 6
	// A probe repeats the oldest request after at least this much silence.
	probeSilence = 150 * time.Microsecond
	// It may arrive this soon after an original that was held up on the way.
	bunchedProbe = probeSilence / 2
	// A probe this soon after an answer crossed it.
	crossing = 100 * time.Microsecond
	// Timestamps may be this coarse.
	clockSlack = 2 * time.Microsecond
)

// path is what all flows between two hosts show of the network, which they share.
type path struct {
	// mishaps counts the signs of a packet that was lost or reordered, or of a connection that broke off.
	mishaps int
}

// troubled reports more than the one mishap that any NAK needs.
func (p *path) troubled() bool { return p.mishaps > 1 }

// recovery follows how a requester reacts to NAKs.
type recovery struct {
	acked  bth.PSN
	hasAck bool
	// lossy says that something was lost anywhere; disordered, that requests were lost, reordered or
	// doubled before the point of observation.
	lossy, disordered bool
	// fetches says that there have been requests with a response of their own, which may go missing.
	fetches bool

	sequence, rnr nak
	lastRepeat    bth.PSN
	hasRepeat     bool
	overshoot     overshoot
	// early is the first repeat within the present RNR wait, and earlyCount counts them.
	early      *Violation
	earlyCount int
	// unlikeProbe says that an early repeat came at a time when no probe is due.
	unlikeProbe bool

	skips, overshoots, haste conduct
}

// nak is one that awaits the requester's reaction.
type nak struct {
	pending bool
	frame   int
	psn     bth.PSN
	at      time.Time
	wait    time.Duration
	// skippedAt is when the requester first went back to a later PSN, skippedTo. It has done so skips times.
	skippedAt time.Time
	skippedTo bth.PSN
	skips     int
	// lone says that skippedTo was the highest PSN, so that nothing else was repeated.
	lone bool
}

// overshoot is a step back beyond the NAK's PSN, and the run of repeats that follows it.
type overshoot struct {
	*Violation
	// need is the shortest run that no probe explains.
	need, run int
	// mayBeTimeout says that the NAK may have been lost; prompt, that the step followed it closely all the same.
	mayBeTimeout, prompt bool
}

// conduct weighs the lapses that loss might explain against the times that the rule was kept.
type conduct struct {
	first        *Violation
	lapses, kept int
}

// lapse gives more weight to one that loss explains less well.
func (c *conduct) lapse(v *Violation, weight int) {
	c.first = cmp.Or(c.first, v)
	c.lapses += weight
}

func (c *conduct) habitual() bool { return c.lapses >= habit*(1+c.kept) }

func (f *flow) noteAnswer(p *Packet) {
	psn, syndrome := p.PSN(), p.AETH().Syndrome
	through := psn
	if !syndrome.IsAck() {
		through = psn.Prev()
	}
	if oldest := f.find(through.Add(1)); oldest != nil {
		oldest.mayBeOldest = true
		oldest.refused = oldest.refused || !syndrome.IsAck()
	}
	if p.Opcode() != bth.Acknowledge && f.rnr.pending && psn.Sub(f.rnr.psn) < 0 {
		// The NAK overtook this response. To the requester it meant that the response was lost, and asked for no wait.
		f.rnr.pending, f.early, f.earlyCount = false, nil, 0
	}
	if f.hasAck && through.Sub(f.acked) < 0 {
		f.path.mishaps++
		return // stale
	}
	f.acked, f.hasAck = through, true
	if f.sequence.pending && through.Sub(f.sequence.psn) >= 0 {
		f.sequence.pending = false
	}
	if f.rnr.pending && through.Sub(f.rnr.psn) >= 0 {
		f.endWait()
	}
	switch {
	case syndrome == bth.NakSequence:
		f.noteSequenceNak(p)
	case syndrome.IsRNR() && !f.rnr.pending:
		f.rnr = nak{pending: true, frame: p.Frame, psn: psn, at: p.Time, wait: syndrome.RNRWait()}
	case syndrome.IsRNR():
		// It answers a probe, and the wait runs from the first NAK.
		f.rnr.wait = min(f.rnr.wait, p.Time.Sub(f.rnr.at)+syndrome.RNRWait())
	}
}

func (f *flow) noteSequenceNak(p *Packet) {
	psn := p.PSN()
	request := f.find(psn)
	seen := request != nil
	// A copy behind a packet that got an RNR NAK was discarded, so the NAK is for its repeat, which has not shown.
	discarded := seen && f.rnr.frame != 0 && psn.Sub(f.rnr.psn) > 0 && f.repeatedSince(f.rnr.psn, request)
	f.lossy, f.disordered = true, f.disordered || !seen || discarded
	again := f.sequence.pending && f.sequence.psn == psn
	if !again && (seen || psn.Sub(f.lowest) < 0) { // or else its gap has been counted
		f.path.mishaps++
	}
	f.sequence = nak{pending: true, frame: p.Frame, psn: psn, at: p.Time}
}

// repeatedSince reports whether a PSN has gone again after a later request last went.
func (h *history) repeatedSince(psn bth.PSN, later *record) bool {
	earlier := h.find(psn)
	return earlier != nil && earlier.sent > later.sent
}

// checkRecovery judges a request by the NAKs before it. The original is nil if the request is new.
func (f *flow) checkRecovery(p *Packet, original *record, options *Options) *Violation {
	psn := p.PSN()
	goesOn := f.hasRepeat && psn == f.lastRepeat.Add(1)
	stepsBack := original != nil && psn.Sub(f.last) <= 0 && !goesOn
	if stepsBack && !f.sequence.pending && !original.refused {
		f.path.mishaps++
		f.lossy = true
		f.disordered = f.disordered || sinceSent(p, original) < probeSilence
	}
	if original != nil && f.hasAck && psn.Sub(f.acked) <= 0 {
		f.lossy = true
	}
	leaps := original != nil && psn.Sub(f.last) > 1 && psn.Sub(f.acked) > 1 && f.reads.lengthAt(f.last) <= uint32(f.readMTU())
	if leaps || original == nil && f.begun() && psn.Sub(f.highest) < 0 {
		f.path.mishaps++
		f.lossy, f.disordered = true, true
	}
	if !p.Traits.Any(bth.IsSend | bth.IsWrite) {
		f.fetches = true
	}
	if f.begun() && psn.Sub(f.highest) <= 0 {
		f.lastRepeat, f.hasRepeat = psn, true
	}
	f.checkWait(p, original)
	return f.checkGoBack(p, original, stepsBack, options)
}

func sinceSent(p *Packet, original *record) time.Duration {
	return time.Duration(p.Time.UnixNano() - original.sent)
}

func (f *flow) checkGoBack(p *Packet, original *record, stepsBack bool, options *Options) *Violation {
	over := f.overshoot
	f.overshoot = overshoot{}
	if !f.sequence.pending {
		return nil
	}
	if p.PSN() != f.last.Add(1) {
		over = overshoot{}
	}
	ahead := p.PSN().Sub(f.sequence.psn)
	switch {
	case ahead == 0:
		f.sequence.pending = false
		if f.sequence.skippedAt.IsZero() {
			f.skips.kept++
		} else if p.Time.Sub(f.sequence.skippedAt) < options.MinTimeout/4 {
			f.skips.kept++ // it was overtaken
			f.disordered = true
		}
		return f.endOvershoot(over, options)
	case over.Violation != nil:
		over.run++
		f.overshoot = over
		return nil
	case !stepsBack:
		return nil
	}
	v := violation(GoBackToNAK, p, "the sender goes back here, and the NAK of frame %d asked for PSN %d", f.sequence.frame, f.sequence.psn)
	switch {
	case ahead > 0 && options.Lossless:
		f.sequence.pending = false
		return v
	case ahead > 0 && f.sequence.skippedAt.IsZero():
		f.skips.lapse(v, 1)
		f.sequence.skippedAt, f.sequence.skippedTo, f.sequence.skips = p.Time, p.PSN(), 1
		f.sequence.lone = p.PSN() == f.highest
	case ahead > 0: // one lapse for each NAK
		if p.PSN() == f.sequence.skippedTo {
			f.sequence.skips++
		}
	case original.refused || f.fetches || f.answerer != nil && f.answerer.strayNak:
		// An earlier NAK, or a missing response, sends it further back.
	default:
		f.overshoot = overshoot{
			Violation: v, run: 1, need: 2, prompt: p.Time.Sub(f.sequence.at) < options.MinTimeout/4,
			mayBeTimeout: !options.Lossless && sinceSent(p, original) >= options.MinTimeout,
		}
		if !original.mayBeOldest && !p.Traits.Any(bth.Starts) && !f.followsAck(p.PSN()) {
			f.overshoot.need = 1 // no probe starts here
		}
	}
	return nil
}

// endOvershoot judges a run that has reached the NAK's PSN.
func (f *flow) endOvershoot(over overshoot, options *Options) *Violation {
	switch {
	case over.Violation == nil:
		f.overshoots.kept++
	case over.run < over.need:
	case options.Lossless:
		return over.Violation
	case !over.mayBeTimeout:
		f.overshoots.lapse(over.Violation, habit)
	case over.prompt:
		f.overshoots.lapse(over.Violation, habit/2)
	default:
		f.overshoots.lapse(over.Violation, 1)
	}
	return nil
}

// followsAck reports whether the request before may have been acknowledged before this one was seen.
func (h *history) followsAck(psn bth.PSN) bool {
	before := h.find(psn.Prev())
	return before == nil || before.asksAck
}

func (f *flow) checkWait(p *Packet, original *record) {
	if !f.rnr.pending || p.PSN() != f.rnr.psn {
		return
	}
	waited := p.Time.Sub(f.rnr.at)
	if waited >= f.rnr.wait-f.rnr.wait/100-clockSlack {
		// What came before was a probe, unless the sender merely kept on until the time was over.
		if f.earlyCount < habit && (f.early == nil || original == nil || sinceSent(p, original) > f.rnr.wait/2) {
			f.haste.kept++
			f.early = nil
		}
		f.endWait()
		return
	}
	f.earlyCount++
	probe := p.AckReq() && original != nil && sinceSent(p, original) >= bunchedProbe
	if probe && f.earlyCount == 1 && waited < crossing {
		return
	}
	f.unlikeProbe = f.unlikeProbe || !probe || f.earlyCount == 1 && sinceSent(p, original) > 4*probeSilence
	if f.early == nil {
		f.early = violation(RNRWait, p, "it comes again %v after the RNR NAK of frame %d, which asked for %v", waited, f.rnr.frame, f.rnr.wait)
	}
}

func (f *flow) endWait() {
	if f.early != nil {
		f.haste.lapse(f.early, f.earlyCount)
	}
	f.rnr.pending, f.early, f.earlyCount = false, nil, 0
}

// conclude decides the lapses, now that the connection has shown all that it will.
func (f *flow) conclude(v *Verdict) {
	f.endWait()
	v.add(f.skips.first, !f.disordered && f.skips.kept <= f.skips.lapses || f.neverWentBack() || f.skips.habitual())
	v.add(f.overshoots.first, f.overshoots.habitual())
	// After the point of observation an RNR NAK may have been lost, or have overtaken a response.
	heard := !f.lossy && !f.path.troubled() && !f.fetches
	v.add(f.haste.first, heard && f.unlikeProbe && f.haste.kept <= f.haste.lapses || f.haste.habitual())
}

// neverWentBack reports that the NAK's PSN did not come again, and that loss is no likely reason.
func (f *flow) neverWentBack() bool {
	n := &f.sequence
	if !n.pending || n.skips == 0 {
		return false
	}
	// A lone repeat may be the network's duplicate. A troubled path may have lost the packet twice.
	repeatedTheRest := f.last == f.highest && !n.lone
	return n.skips >= habit || repeatedTheRest && f.skips.kept == 0 && !f.path.troubled()
}
