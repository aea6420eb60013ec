package referee

import (
	"cmp"
	"time"

	"github.com/roced/roced/internal/bth"
)

const (
	// habit is how many lapses, with not one right reaction, loss no longer explains.
	habit = 6
	// A probe repeats the oldest request after at least this much silence.
	probeSilence = 150 * time.Microsecond
	// A probe this soon after an answer crossed it.
	crossing = 100 * time.Microsecond
	// Timestamps may be this coarse.
	clockSlack = 2 * time.Microsecond
)

// recovery follows how a requester reacts to NAKs.
type recovery struct {
	acked  bth.PSN
	hasAck bool
	// lossy says that something was lost anywhere; disordered, that requests were lost, reordered or
	// doubled before the point of observation.
	lossy, disordered bool

	sequence, rnr nak
	lastRepeat    bth.PSN
	hasRepeat     bool
	// tooFar is a step back beyond the NAK's PSN. It was a probe unless the next PSN follows.
	tooFar *Violation
	// early is the first repeat within the present RNR wait, and earlies counts them.
	early   *Violation
	earlies int

	skips, overshoots, haste conduct
}

// nak is one that awaits the requester's reaction.
type nak struct {
	pending bool
	frame   int
	psn     bth.PSN
	at      time.Time
	wait    time.Duration
}

// conduct weighs the lapses that loss might explain against the times that the rule was kept.
type conduct struct {
	first        *Violation
	lapses, kept int
}

func (c *conduct) lapse(v *Violation) {
	c.first = cmp.Or(c.first, v)
	c.lapses++
}

func (c *conduct) habitual() bool { return c.kept == 0 && c.lapses >= habit }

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
	if f.hasAck && through.Sub(f.acked) < 0 {
		return // stale
	}
	f.acked, f.hasAck = through, true
	if f.sequence.pending && through.Sub(f.sequence.psn) >= 0 {
		f.sequence.pending, f.tooFar = false, nil
	}
	if f.rnr.pending && through.Sub(f.rnr.psn) >= 0 {
		f.endWait()
	}
	switch {
	case syndrome == bth.NakSequence:
		f.lossy = true
		f.sequence = nak{pending: true, frame: p.Frame, psn: psn}
	case syndrome.IsRNR() && !f.rnr.pending:
		f.rnr = nak{true, p.Frame, psn, p.Time, syndrome.RNRWait()}
	case syndrome.IsRNR():
		// It answers a probe, and the wait runs from the first NAK.
		f.rnr.wait = min(f.rnr.wait, p.Time.Sub(f.rnr.at)+syndrome.RNRWait())
	}
}

// checkRecovery judges a request by the NAKs before it. The original is nil if the request is new.
func (f *flow) checkRecovery(p *Packet, original *record, options *Options) *Violation {
	psn := p.PSN()
	goesOn := f.hasRepeat && psn == f.lastRepeat.Add(1)
	stepsBack := original != nil && psn.Sub(f.last) <= 0 && !goesOn
	if stepsBack && !f.sequence.pending && !original.refused {
		f.lossy = true
		f.disordered = f.disordered || sinceSent(p, original) < probeSilence
	}
	if original == nil && f.begun() && psn.Sub(f.highest) < 0 {
		f.lossy, f.disordered = true, true
	}
	if f.begun() && psn.Sub(f.highest) <= 0 {
		f.lastRepeat, f.hasRepeat = psn, true
	}
	f.checkWait(p, original)
	return f.checkGoBack(p, original, stepsBack, goesOn, options)
}

func sinceSent(p *Packet, original *record) time.Duration {
	return time.Duration(p.Time.UnixNano() - original.sent)
}

func (f *flow) checkGoBack(p *Packet, original *record, stepsBack, goesOn bool, options *Options) *Violation {
	tooFar := f.tooFar
	f.tooFar = nil
	if !f.sequence.pending {
		return nil
	}
	ahead := p.PSN().Sub(f.sequence.psn)
	switch {
	case ahead == 0:
		f.sequence.pending = false
		f.skips.kept++
		if tooFar == nil || !goesOn {
			f.overshoots.kept++
		}
		return nil
	case tooFar != nil && goesOn:
		f.sequence.pending = false
		if options.Lossless || !f.disordered {
			return tooFar
		}
		f.overshoots.lapse(tooFar)
		return nil
	case !stepsBack:
		return nil
	}
	v := violation(GoBackToNAK, p, "the sender goes back here, and the NAK of frame %d asked for PSN %d", f.sequence.frame, f.sequence.psn)
	switch {
	case ahead > 0 && options.Lossless:
		f.sequence.pending = false
		return v
	case ahead > 0:
		f.skips.lapse(v)
	case original.refused || len(f.reads) > 0 || p.Traits.Any(bth.IsAtomic):
		// An earlier NAK, or a missing response, sends it further back.
	case (options.Lossless || !f.disordered) && !p.Traits.Any(bth.Starts) &&
		!original.mayBeOldest && p.PSN() != f.lowest && !f.followsAck(p.PSN()):
		// No probe or time-out starts here.
		f.sequence.pending = false
		return v
	case options.Lossless || sinceSent(p, original) < options.MinTimeout:
		f.tooFar = v
	default:
		f.overshoots.lapse(v) // or a time-out, if the NAK was lost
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
		if f.earlies < habit && (f.early == nil || original == nil || sinceSent(p, original) > f.rnr.wait/2) {
			f.haste.kept++
			f.early = nil
		}
		f.endWait()
		return
	}
	f.earlies++
	crossed := f.earlies == 1 && p.AckReq() && waited < crossing && original != nil && sinceSent(p, original) >= probeSilence
	if f.early == nil && !crossed {
		f.early = violation(RNRWait, p, "it comes again %v after the RNR NAK of frame %d, which asked for %v", waited, f.rnr.frame, f.rnr.wait)
	}
}

func (f *flow) endWait() {
	if f.early != nil {
		f.haste.lapse(f.early)
		f.haste.lapses += f.earlies - 1
	}
	f.rnr.pending, f.early, f.earlies = false, nil, 0
}

// conclude decides the lapses, now that the connection has shown all that it will.
func (f *flow) conclude(v *Verdict) {
	f.endWait()
	neverSent := f.sequence.pending && f.skips.kept == 0
	v.add(f.skips.first, !f.disordered || neverSent || f.skips.habitual())
	v.add(f.overshoots.first, f.overshoots.habitual())
	v.add(f.haste.first, !f.lossy && f.haste.kept <= f.haste.lapses || f.haste.habitual())
}
