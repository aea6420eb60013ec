package fault

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
)

const (
	// MaxRules bounds the rules of a link, each of which sees every packet.
	MaxRules = 64
	// MaxDelay is the longest that a rule may hold a packet.
	MaxDelay = time.Minute
	// DefaultReorderDelay is how long a reordered packet waits for a successor, unless its rule says.
	DefaultReorderDelay = 10 * time.Millisecond
)

// Action is what a rule does to a packet.
type Action string

// The actions.
const (
	Drop      Action = "drop"
	Duplicate Action = "duplicate"
	Reorder   Action = "reorder" // goes after the next packet for the same queue pair
	Delay     Action = "delay"
	Corrupt   Action = "corrupt" // one bit after the BTH is flipped, so the ICRC fails
	Mark      Action = "ecn"     // congestion experienced, whether or not the packet is ECN-capable

	// These answer a request in its responder's name. The two NAKs drop it, and those after it until it comes again.
	RNRNak   Action = "rnr"
	Nak      Action = "nak"
	StaleAck Action = "stale-ack" // repeats the ACK before the latest
	CNP      Action = "cnp"
)

// NakNames name the NAKs' codes, from 0.
var NakNames = []string{"sequence", "invalid-request", "remote-access", "remote-operational"}

// Direction is a packet's way, as the device sees it.
type Direction string

// The directions.
const (
	In   Direction = "in"
	Out  Direction = "out"
	Both Direction = "both"

	// local is from one of the device's queue pairs to another. Such a packet meets a rule of any direction once.
	local Direction = "local"
)

// Rule picks packets and does one thing to them. Of those that match it passes over Skip, then hits each
// with Probability until it has hit Count.
type Rule struct {
	Action    Action    `json:"action"`
	Direction Direction `json:"direction"`

	// DestQP is the number in the BTH: our queue pair's on the way in, the peer's on the way out.
	DestQP *bth.QPN    `json:"dest_qp,omitzero"`
	Opcode *bth.Opcode `json:"opcode,omitzero"`
	PSN    *bth.PSN    `json:"psn,omitzero"`
	// RelativePSN counts from the PSN that the requester was connected with, which is 0.
	RelativePSN *bth.PSN `json:"relative_psn,omitzero"`
	// Round is 1 for the first packet that is seen with its PSN, 2 for its first repeat, and so on. Zero is any.
	Round uint32 `json:"round,omitzero"`
	// Peer is the source on the way in, and otherwise the destination.
	Peer netip.Addr `json:"peer,omitzero"`

	Skip        uint64  `json:"skip,omitzero"`
	Count       uint64  `json:"count,omitzero"` // zero is no end
	Probability float64 `json:"probability"`    // above 0, and at most 1
	Seed        uint64  `json:"seed"`

	// Delay is how long Delay holds a packet, and the longest that Reorder does.
	Delay time.Duration `json:"delay_ns,omitzero"`
	// Syndrome is what RNRNak and Nak send.
	Syndrome bth.Syndrome `json:"syndrome,omitzero"`
}

// Status is a rule in force, with its counts.
type Status struct {
	ID uint64 `json:"id"`
	Rule
	Matched uint64 `json:"matched"`
	Hits    uint64 `json:"hits"`
	// Overflows counts the packets that the rule let go because MaxHeld were held, or waited for room.
	Overflows uint64 `json:"overflows"`
}

// Check says what is wrong with a rule.
func (r *Rule) Check() error {
	switch {
	case !slices.Contains([]Action{Drop, Duplicate, Reorder, Delay, Corrupt, Mark}, r.Action) && !r.forges():
		return fmt.Errorf("unknown action %q: use drop, duplicate, reorder, delay, corrupt, ecn, rnr, nak, stale-ack or cnp", r.Action)
	case r.Direction != In && r.Direction != Out && r.Direction != Both:
		return fmt.Errorf("unknown direction %q: use in, out or both", r.Direction)
	case r.DestQP != nil && *r.DestQP > bth.MulticastQPN:
		return fmt.Errorf("queue pair number %#x has more than 24 bits", uint32(*r.DestQP))
	case r.PSN != nil && *r.PSN > bth.MaxPSN:
		return fmt.Errorf("PSN %#x has more than 24 bits", uint32(*r.PSN))
	case r.RelativePSN != nil && *r.RelativePSN > bth.MaxPSN:
		return fmt.Errorf("relative PSN %#x has more than 24 bits", uint32(*r.RelativePSN))
	case r.RelativePSN != nil && r.PSN != nil:
		return errors.New("give a PSN or a relative PSN, not both")
	case r.Action == RNRNak && !r.Syndrome.IsRNR():
		return errors.New("rnr needs a timer: a code from 0 to 31, or a time such as 5ms")
	case r.Action == Nak && (r.Syndrome < bth.NakSequence || r.Syndrome > bth.NakSequence+31):
		return fmt.Errorf("nak needs a code: %s, or 0 to 31", strings.Join(NakNames, ", "))
	case r.Syndrome != 0 && !r.refuses():
		return fmt.Errorf("%s takes no timer or code: rnr has a timer, and nak a code", r.Action)
	case r.forges() && r.Opcode != nil && !r.answers(*r.Opcode):
		return fmt.Errorf("%s cannot answer %v: match the request that is to get it", r.Action, *r.Opcode)
	case !(r.Probability > 0 && r.Probability <= 1): // refuses NaN too
		return fmt.Errorf("the probability is %g; it must be above 0 and at most 1, so 1%% is 0.01", r.Probability)
	case r.Delay != 0 && !r.holds():
		return fmt.Errorf("%s takes no delay: only delay and reorder hold packets", r.Action)
	case r.Delay < 0, r.Delay > MaxDelay, r.Delay == 0 && r.Action == Delay:
		return fmt.Errorf("the delay is %v; give one above 0 and at most %v", r.Delay, MaxDelay)
	}
	return nil
}

func (r *Rule) holds() bool { return r.Action == Delay || r.Action == Reorder }

func (r *Rule) refuses() bool { return r.Action == RNRNak || r.Action == Nak }

func (r *Rule) forges() bool { return r.refuses() || r.Action == StaleAck || r.Action == CNP }

// answers reports whether a responder could give the rule's answer to such a packet.
func (r *Rule) answers(op bth.Opcode) bool {
	return op.Known() && !op.Traits().Any(bth.IsResponse) && (op.Transport() == bth.RC || op.Transport() == bth.UC && r.Action == CNP)
}

func (r *Rule) needsPlace() bool { return r.forges() || r.RelativePSN != nil || r.Round != 0 }

func (r *Rule) matchesPlace(at *place, h bth.Header) bool {
	return !r.needsPlace() || at.stream != nil &&
		(r.RelativePSN == nil || uint32(*r.RelativePSN) == h.PSN().Since(at.progress.First)) &&
		(r.Round == 0 || r.Round == at.round) &&
		(!r.forges() || r.answers(h.Opcode())) &&
		(!r.refuses() || at.inOrder(h.PSN()))
}

func (r *Rule) matches(direction Direction, peer netip.Addr, h bth.Header) bool {
	return (r.Direction == Both || r.Direction == direction || direction == local) &&
		(r.DestQP == nil || *r.DestQP == h.DestQP()) &&
		(r.Opcode == nil || *r.Opcode == h.Opcode()) &&
		(r.PSN == nil || *r.PSN == h.PSN()) &&
		(!r.Peer.IsValid() || r.Peer == peer)
}

type activeRule struct {
	Status
	// Each direction has its own draws, so that a seed repeats however the two interleave.
	randomIn, randomOut *rand.Rand
	lastDue             clock.Instant
}

func activate(id uint64, r Rule) *activeRule {
	if r.Action == Reorder && r.Delay == 0 {
		r.Delay = DefaultReorderDelay
	}
	r.Peer = r.Peer.Unmap().WithZone("")
	return &activeRule{
		Status:   Status{ID: id, Rule: r},
		randomIn: rand.New(rand.NewPCG(r.Seed, 0)), randomOut: rand.New(rand.NewPCG(r.Seed, 1)),
	}
}

func (r *activeRule) random(direction Direction) *rand.Rand {
	if direction == In {
		return r.randomIn
	}
	return r.randomOut
}

// picks counts a matching packet, and reports whether it is one to hit.
func (r *activeRule) picks(direction Direction) bool {
	r.Matched++
	return r.Matched > r.Skip && (r.Count == 0 || r.Hits < r.Count) && r.random(direction).Float64() < r.Probability
}

// due returns when a packet held now is released. No two share an instant, so they keep their order.
func (r *activeRule) due(now clock.Instant) clock.Instant {
	r.lastDue = max(now.Add(r.Delay), r.lastDue+1)
	return r.lastDue
}
