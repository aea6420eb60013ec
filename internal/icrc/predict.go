package icrc

const (
	// An ID is plausible from so far behind the last to so far ahead of it. Cards and Soft-RoCE share one counter
	// among several flows, so theirs skips.
	behind, ahead = 128, 896
	// socketIDs are those that a UDP socket gives the packets of one call.
	socketIDs = 128
)

// Trail is the last IPv4 ID of a series of packets. The zero value has seen none.
type Trail struct {
	last uint16
	seen bool
}

func (t Trail) leadsTo(id uint16) bool { return t.seen && id-t.last+behind < behind+ahead }

// Sender predicts the IPv4 IDs of one host's packets, so that a recovered ID is evidence that a packet is intact.
// The zero value has seen none.
type Sender struct {
	trail Trail
	// hint is the ID of the last packet, if that was refused. After a true jump the next packet is near it.
	hint Trail
}

// Admit judges a packet whose ICRC holds with an ID. flow is the trail of its queue pair, since some hosts count
// for each. A first packet may have any ID: nothing predicts it, and UC and UD would not repeat it.
func (s *Sender) Admit(id uint16, flow *Trail) bool {
	first := !flow.seen || !s.trail.seen
	if !first && id >= socketIDs && !flow.leadsTo(id) && !s.trail.leadsTo(id) && !s.hint.leadsTo(id) {
		s.hint = Trail{id, true}
		return false
	}
	*flow = Trail{id, true}
	s.trail, s.hint = *flow, Trail{}
	return true
}

// Flow returns a trail for packets that belong to no queue pair.
func (s *Sender) Flow() *Trail { return &s.trail }
