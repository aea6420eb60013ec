package icrc

// An ID is plausible from so far behind a prediction to so far ahead of it. Cards and Soft-RoCE share one counter
// among several flows, so theirs skips.
const behind, ahead = 128, 896

const (
	// socketIDs are those that a UDP socket gives the packets of one call.
	socketIDs = 128
	// hintHandicap keeps the same bit, flipped in a packet and in its repeat, from passing as a jump.
	hintHandicap = 64
	implausible  = 1 << 16
)

// Trail is the last hidden word of a series of packets. The zero value has seen none.
type Trail struct {
	last Hidden
	seen bool
}

func (t Trail) distance(word Hidden) int {
	step := int(int16(word.ID() - t.last.ID()))
	if !t.seen || (word^t.last)&DontFragment != 0 || step < -behind || step >= ahead {
		return implausible
	}
	return max(step, -step)
}

// Sender predicts the hidden words of one host's packets. The zero value has seen none.
type Sender struct {
	trail Trail
	// hint is the word of the last packet, if that was refused.
	hint Trail
}

// Admit judges a packet whose ICRC holds with a word. guess is the word that its place in a train suggests, flow
// the trail of its queue pair, and length that of its UDP payload.
//
// If Admit would take a packet, it refuses that packet with any one bit flipped: of two words that a flipped bit
// turns into each other, only the likelier is taken.
func (s *Sender) Admit(word, guess Hidden, flow *Trail, length int) bool {
	if word != guess && !s.likeliest(word, guess, *flow, length) {
		s.hint = Trail{word, true}
		return false
	}
	*flow = Trail{word, true}
	s.trail, s.hint = *flow, Trail{}
	return true
}

// Flow returns a trail for packets that belong to no queue pair.
func (s *Sender) Flow() *Trail { return &s.trail }

func (s *Sender) likeliest(word, guess Hidden, flow Trail, length int) bool {
	aliases := Aliases(length)
	if len(aliases) == 0 && (!flow.seen || !s.trail.seen) {
		return true // nothing predicts a first packet, and UC and UD would not repeat it
	}
	distance := s.distance(word, flow)
	for _, alias := range aliases {
		if other := word ^ alias.Difference; other == guess || s.distance(other, flow) <= distance {
			return false
		}
	}
	return distance < implausible
}

func (s *Sender) distance(word Hidden, flow Trail) int {
	distance := min(s.trail.distance(word), flow.distance(word), s.hint.distance(word)+hintHandicap)
	if word&DontFragment != 0 && word.ID() < socketIDs {
		return min(distance, int(word.ID()))
	}
	return distance
}
