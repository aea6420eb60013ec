package recovery

const (
	// A gap right after the last repair means a run of lost packets, so the next repair is this many times as long.
	runGrowth = 4
	// longestStreak of such repairs is longer than any run. The peer has stopped keeping packets.
	longestStreak = 6

	firstTrialAfter, lastTrialAfter = 4, 1024 // NAKs
)

// Peer is what the requesters of one path know of its responder. Nothing on the wire says whether that keeps early
// packets, but one that does gives itself away: it acknowledges packets behind a gap that were never sent again.
// The zero value takes it for one that does not.
type Peer struct {
	keeps bool
	// A short flight is resent before that can show. So now and then one packet goes ahead, and the rest wait for its ACK.
	naks, trialAfter int
}

// Keeps reports whether the responder has been seen to keep early packets.
func (p *Peer) Keeps() bool { return p.keeps }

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

	resentBelow uint64 // no packet from here on was ever sent twice
	nakedBelow  uint64 // what had been sent when the last NAK made the requester go back, or zero
	onTrial     bool
}

// Repairing reports whether Missing has packets.
func (s *selective) Repairing() bool { return s.Missing.First < s.Missing.End }

// Resent follows packets that have left for a second time.
func (s *selective) Resent(end uint64) { s.resentBelow = max(s.resentBelow, end) }

// Loss is the gap that a NAK has shown.
type Loss struct {
	Packets int
	// Hidden is how many packets the last repair sent unasked.
	Hidden int
}

// Nak is for a sequence NAK that names the oldest packet, which carries data. Extra is how many of the packets behind
// it are worth repeating unasked.
func (p *Policy) Nak(f Flight, peer *Peer, extra int) (Action, Loss) {
	switch {
	case !peer.keeps || f.Next < f.Highest:
		return p.goBackAndWatch(f, peer), Loss{Packets: 1}
	case f.Unacked < p.Missing.End: // the repair has that packet; if it is lost too, a probe finds out
		p.hear()
		p.probeHelped = false
		return Continue, Loss{}
	case f.Unacked == p.Missing.End && p.run > 0:
		p.run, p.streak = p.run*runGrowth, p.streak+1
	default:
		p.run, p.streak = 1, 0
	}
	if p.streak == longestStreak {
		*peer = Peer{}
		return p.goBackAndWatch(f, peer), Loss{Packets: 1}
	}
	// Of a longer run, only as many are sure to be lost as the last repair had.
	loss := Loss{Packets: max(1, p.run/runGrowth), Hidden: p.extra}
	length := min(max(p.run, extra), f.Count())
	p.Missing, p.extra = Range{f.Unacked, f.Unacked + uint64(length)}, max(0, length-p.run)
	p.hear()
	p.probedBelow, p.probeHelped, p.probeDue = f.Next, false, false
	p.stopTimers()
	return Repair, loss
}

func (p *Policy) goBackAndWatch(f Flight, peer *Peer) Action {
	action := p.GoBack(f)
	if action == Resend && !peer.keeps {
		p.Resent(f.Unacked + 1) // even if the first copy comes after all
		p.nakedBelow, p.onTrial = f.Highest, f.Count() > 2 && peer.trialDue()
	}
	return action
}

func (s *selective) noteProgress(f Flight, peer *Peer) {
	if s.resentBelow < s.nakedBelow && f.Unacked > s.resentBelow {
		peer.keeps, s.nakedBelow = true, 0
	}
	s.Missing.First, s.onTrial = max(s.Missing.First, f.Unacked), false
}
