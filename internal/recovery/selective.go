package recovery

import "github.com/roced/roced/internal/congestion"

const (
	// A gap right after the last repair means a run of lost packets, so the next repair is this many times as long.
	runGrowth = 4
	// A gap this near to it means that many are lost, and doubles the repair.
	nearby = 4
	// longestStreak of such repairs is longer than any run. The peer has stopped keeping packets.
	longestStreak = 6
	// So has one that gets this many repairs with no new sign of it. A short flight ends each streak early.
	mostUnproven = 64

	firstTrialAfter, lastTrialAfter = 4, 1024 // NAKs
)

// Peer is what the requesters of one path know of its responder. Nothing on the wire says whether that keeps early
// packets, but one that does gives itself away: it acknowledges packets behind a gap that were never sent again.
// The zero value takes it for one that does not.
type Peer struct {
	keeps    bool
	unproven int // repairs since it last gave itself away
	// A short flight is resent before that can show. So now and then one packet goes ahead, and the rest wait for its ACK.
	naks, trialAfter int
}

func (p *Peer) trialDue() bool {
	if p.naks++; p.naks < max(p.trialAfter, firstTrialAfter) {
		return false
	}
	p.naks, p.trialAfter = 0, min(2*p.naks, lastTrialAfter)
	return true
}

// Range is the packets from First up to End.
type Range struct{ First, End uint64 }

// selective is the state of a requester that may send only what is missing.
type selective struct {
	// Missing is what is left to send of the last repair.
	Missing Range
	run     int // of that repair, the packets taken to be lost
	extra   int // and those sent unasked
	streak  int
	twins   bool

	resentBelow uint64 // no packet from here on was ever sent twice
	nakedBelow  uint64 // what had been sent at the last NAK, or zero
}

// Repairing reports whether Missing has packets.
func (s *selective) Repairing() bool { return s.Missing.First < s.Missing.End }

// NeedsTwin reports whether the next packet of Missing is to go twice in a row. That is for the first, which fills the
// gap, and for the last, which draws the next NAK.
func (s *selective) NeedsTwin(f Flight) bool {
	return s.twins && (s.Missing.First == f.Unacked || s.Missing.First+1 == s.Missing.End)
}

// Resent follows packets that have left for a second time.
func (s *selective) Resent(end uint64) { s.resentBelow = max(s.resentBelow, end) }

// Gap is what the path knows of the packet that a NAK names.
type Gap struct {
	// JustSent says that it was repeated too lately for the NAK to mean that copy.
	JustSent bool
	// Extra is how many of the packets behind it are worth repeating unasked.
	Extra int
	// Twins says that repairs and NAKs are often lost.
	Twins bool
}

// Nak is for a sequence NAK that names the oldest packet, which carries data.
func (p *Policy) Nak(f Flight, peer *Peer, gap Gap) (Action, congestion.Loss) {
	if !peer.keeps || f.Next < f.Highest {
		return p.goBackAndWatch(f, peer), congestion.Loss{Packets: 1}
	}
	p.hear()
	p.probeHelped = false
	if gap.JustSent || p.Repairing() && f.Unacked == p.Missing.First {
		return Continue, congestion.Loss{}
	}
	loss := congestion.Loss{Packets: 1, Hidden: p.extra}
	switch end := p.Missing.End; {
	case p.run == 0, f.Unacked >= end+nearby:
		p.run, p.streak = 1, 0
	case f.Unacked == end:
		loss.Packets, loss.InARun = p.run, p.run >= congestion.Run && p.extra == 0
		p.run, p.streak = min(p.run*runGrowth, MaxWindow), p.streak+1
	case f.Unacked > end:
		p.run, p.streak = min(p.run*2, MaxWindow), 0
	case p.extra > 0: // both copies are lost, so repeats may be hiding that the path is full
		p.run, p.streak, gap.Extra = 1, 0, 0
	default: // a part of the run is lost again
		p.run, p.streak = int(end-f.Unacked), 0
		loss.Packets = p.run
	}
	if p.streak > 0 && p.extra == 0 {
		gap.Extra = 0
	}
	if gap.Extra == 0 && f.Unacked >= p.resentBelow { // or repeats would hide the sign
		peer.unproven++
	}
	if p.streak == longestStreak || peer.unproven > mostUnproven {
		*peer = Peer{}
		return p.goBackAndWatch(f, peer), loss
	}
	length := min(max(p.run, gap.Extra), f.Count())
	p.Missing, p.extra = Range{f.Unacked, f.Unacked + uint64(length)}, max(0, length-p.run)
	p.twins = gap.Twins
	p.probedBelow, p.nakedBelow, p.probeDue = f.Next, f.Next, false
	p.stopTimers()
	return Repair, loss
}

func (p *Policy) goBackAndWatch(f Flight, peer *Peer) Action {
	action := p.GoBack(f)
	if action == Resend && !peer.keeps {
		p.Resent(f.Unacked + 1) // even if the first copy comes after all
		p.nakedBelow, p.holding = f.Highest, f.Count() > 2 && peer.trialDue()
	}
	return action
}

func (s *selective) noteProgress(f Flight, peer *Peer) {
	if s.resentBelow < s.nakedBelow && f.Unacked > s.resentBelow {
		peer.keeps, peer.unproven, s.nakedBelow = true, 0, 0
	}
	s.Missing.First = max(s.Missing.First, f.Unacked)
}
