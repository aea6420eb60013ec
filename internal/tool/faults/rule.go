package faults

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/link/fault"
)

// RuleFlags are a rule as the user gives it.
type RuleFlags struct {
	Action    string `arg:"" enum:"drop,duplicate,reorder,delay,corrupt,ecn,rnr,nak,stale-ack,cnp" help:"What to do to a packet, or to answer it with: ${enum}."`
	Direction string `required:"" enum:"in,out,both" placeholder:"in|out|both" help:"Packets that the daemon receives, sends, or both."`

	QP          *config.Number `group:"Matching" placeholder:"QPN" help:"Destination QPN in the packet: the daemon's own going in, the peer's going out."`
	Opcode      *opcodeFlag    `group:"Matching" placeholder:"OP" help:"Opcode, as a number or a name such as RC_ACKNOWLEDGE."`
	PSN         *config.Number `group:"Matching" placeholder:"PSN" help:"Packet sequence number."`
	RelativePSN *config.Number `group:"Matching" name:"relative-psn" placeholder:"N" help:"PSN less the connection's first, so 0 is the first packet."`
	Round       *config.Number `group:"Matching" placeholder:"N" help:"Which transmission of its PSN: 1 is the original, 2 the first repeat."`
	Peer        netip.Addr     `group:"Matching" placeholder:"IP" help:"Address of the other host."`

	Nth         *config.Number `group:"Choosing" placeholder:"N" help:"Start at the Nth matching packet, counted from 1. Alone, hit only that one."`
	Count       *config.Number `group:"Choosing" placeholder:"N" help:"Stop after N hits; 0 is never."`
	Probability float64        `group:"Choosing" default:"1" placeholder:"P" help:"Chance of hitting each packet: 0.01 is 1%."`
	Seed        *config.Number `group:"Choosing" placeholder:"N" help:"Seed, to repeat a run (default: random, and printed)."`

	Delay time.Duration `placeholder:"TIME" help:"How long delay holds a packet, or the longest that reorder does (10ms)."`
	Timer *timerFlag    `placeholder:"CODE|TIME" help:"The wait that rnr asks for: a code from 0 to 31, or a time, which is rounded up to a code's."`
	Code  *nakFlag      `placeholder:"CODE" help:"Which NAK nak sends: sequence, invalid-request, remote-access, remote-operational, or 0 to 31."`
}

// Rule checks the flags, and returns what they mean.
func (c *RuleFlags) Rule() (fault.Rule, error) { return c.rule("--") }

// rule names a bad field as the user wrote it, after a prefix.
func (c *RuleFlags) rule(prefix string) (r fault.Rule, err error) {
	r = fault.Rule{
		Action: fault.Action(c.Action), Direction: fault.Direction(c.Direction), Opcode: (*bth.Opcode)(c.Opcode),
		Peer: c.Peer, Probability: c.Probability, Seed: uint64(rand.Uint32()), Delay: c.Delay,
	}
	if r.DestQP, err = field24[bth.QPN](prefix+"qp", c.QP); err != nil {
		return r, err
	}
	if r.PSN, err = field24[bth.PSN](prefix+"psn", c.PSN); err != nil {
		return r, err
	}
	if r.RelativePSN, err = field24[bth.PSN](prefix+"relative-psn", c.RelativePSN); err != nil {
		return r, err
	}
	if c.Round != nil {
		if *c.Round == 0 || *c.Round > math.MaxUint32 {
			return r, fmt.Errorf("%sround counts from 1, up to %d", prefix, uint32(math.MaxUint32))
		}
		r.Round = uint32(*c.Round)
	}
	switch {
	case c.Timer != nil && c.Code != nil:
		return r, fmt.Errorf("give %[1]stimer to rnr or %[1]scode to nak, not both", prefix)
	case c.Timer != nil:
		r.Syndrome = bth.Syndrome(*c.Timer)
	case c.Code != nil:
		r.Syndrome = bth.Syndrome(*c.Code)
	}
	if c.Nth != nil {
		if *c.Nth == 0 {
			return r, errors.New(prefix + "nth counts from 1")
		}
		r.Skip = uint64(*c.Nth) - 1
		if c.Probability == 1 {
			r.Count = 1
		}
	}
	if c.Count != nil {
		r.Count = uint64(*c.Count)
	}
	if c.Seed != nil {
		r.Seed = uint64(*c.Seed)
	}
	return r, r.Check()
}

func field24[T ~uint32](flag string, n *config.Number) (*T, error) {
	if n == nil {
		return nil, nil
	}
	if *n >= 1<<24 {
		return nil, fmt.Errorf("%s is %#x; the most is 0xffffff", flag, uint64(*n))
	}
	return new(T(*n)), nil
}
