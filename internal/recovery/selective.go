package recovery

import (
	"slices"

	"github.com/roced/roced/internal/congestion"
)

const (
	// A gap right after the last repair means a run of lost packets, so the next repair is this many times as long.
	runGrowth = 4
	// A gap this near to it means that many are lost, and doubles the repair.
	nearby = 4
	// longestStreak of such repairs is longer than any run. The peer has stopped keeping packets.
	longestStreak = 6
	// So has one that gets this many repairs with no new sign of it. A short flight ends each streak early.
	mostUnproven = 64

	// mostReported bounds the gaps that wait for their repair. Any more wait for their NAK.
	mostReported = 512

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

// Count returns how many they are.
func (r Range) Count() int { return int(max(r.End, r.First) - r.First) }

func (r Range) empty() bool { return r.First >= r.End }

// selective is the state of a requester that may send only what is missing.
type selective struct {
	// Missing is what is left to send of the last repair.
	Missing Range
	run     int // of that repair, the packets taken to be lost
	streak  int

	reported      []Range // later gaps that are yet to be sent
	reportedBelow uint64  // the furthest packet that a report has named

	resentBelow uint64 // no packet from here on was ever sent twice
	nakedBelow  uint64 // what had been sent at the last NAK, or zero
}

// Repairing reports whether packets are waiting to be sent again.
func (s *selective) Repairing() bool { return s.NextRepair() != nil }

// NextRepair returns the first of them, or nil. The caller moves First past those that it sends.
func (s *selective) NextRepair() *Range {
	if !s.Missing.empty() {
		return &s.Missing
	}
	for i := range s.reported {
		if !s.reported[i].empty() {
			return &s.reported[i]
		}
	}
	return nil
}

// Reported is for a peer that keeps the packet at the end of a gap, which may be empty. It returns the part that is
// news, which will be repaired.
func (p *Policy) Reported(f Flight, gap Range, peer *Peer) (lost Range) {
	p.hear()
	peer.keeps, peer.unproven, p.probeHelped = true, 0, false
	p.reportedBelow = max(p.reportedBelow, gap.End)
	if gap.First == f.Unacked { // its NAK has come first
		gap.First = max(gap.First, p.Missing.End)
	}
	if p.reported = slices.DeleteFunc(p.reported, Range.empty); gap.empty() || len(p.reported) == mostReported {
		return Range{}
	}
	p.reported = append(p.reported, gap)
	return gap
}

// GetsReports reports whether the peer has told of packets behind the oldest.
func (s *selective) GetsReports(f Flight) bool { return s.reportedBelow > f.Unacked }

// Resent follows packets that have left for a second time.
func (s *selective) Resent(end uint64) { s.resentBelow = max(s.resentBelow, end) }

// Gap is what the path knows of the packet that a NAK names.
type Gap struct {
	// JustSent says that it was repeated too lately for the NAK to mean that copy.
	JustSent bool
	// OnItsWay says that it was repeated, and nothing sent since is known to have arrived.
	OnItsWay bool
}

// Nak is for a sequence NAK that names the oldest packet, which carries data.
func (p *Policy) Nak(f Flight, peer *Peer, gap Gap) (Action, congestion.Loss) {
	if !peer.keeps || f.Next < f.Highest {
		return p.goBackAndWatch(f, peer), congestion.Loss{Packets: 1}
	}
	p.hear()
	p.probeHelped = false
	if next := p.NextRepair(); gap.JustSent || gap.OnItsWay && p.GetsReports(f) || next != nil && f.Unacked == next.First {
		return Continue, congestion.Loss{}
	}
	loss := congestion.Loss{Packets: 1, Alone: true}
	switch end := p.Missing.End; {
	case p.run == 0, f.Unacked >= end+nearby:
		p.run, p.streak = 1, 0
	case f.Unacked == end:
		loss.Packets, loss.InARun = p.run, p.run >= congestion.Run
		p.run, p.streak = min(p.run*runGrowth, MaxWindow), p.streak+1
	case f.Unacked > end:
		p.run, p.streak = min(p.run*2, MaxWindow), 0
	default: // a part of the run is lost again
		p.run, p.streak = int(end-f.Unacked), 0
		loss.Packets = p.run
	}
	if f.Unacked >= p.resentBelow { // or repeats would hide the sign
		peer.unproven++
	}
	if p.streak == longestStreak || peer.unproven > mostUnproven {
		*peer = Peer{}
		return p.goBackAndWatch(f, peer), loss
	}
	p.Missing = Range{f.Unacked, f.Unacked + uint64(min(p.run, f.Count()))}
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
	for i := range s.reported {
		s.reported[i].First = max(s.reported[i].First, f.Unacked)
	}
}
