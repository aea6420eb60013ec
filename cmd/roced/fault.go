package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"os"
	"text/tabwriter"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/link/fault"
)

type faultCommand struct {
	Add    faultAddCommand    `cmd:"" help:"Add a rule."`
	List   faultListCommand   `cmd:"" help:"List the rules, with their counts."`
	Remove faultRemoveCommand `cmd:"" help:"Remove one rule."`
	Clear  faultClearCommand  `cmd:"" help:"Remove every rule, and let held packets go."`
}

// faultFlags are common to the subcommands, each of which prints the rules that it concerned.
type faultFlags struct {
	socketFlag
	JSON bool `help:"Print the rules as a JSON array."`
}

func (c *faultFlags) call(ctx context.Context, name string, arguments any) error {
	var rules []fault.Status
	if err := c.Socket.Call(ctx, name, arguments, &rules); err != nil {
		return err
	}
	if c.JSON {
		return json.NewEncoder(os.Stdout).Encode(rules)
	}
	if len(rules) == 0 {
		_, err := fmt.Println("no rules")
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tMATCHED\tHITS\tOVERFLOWS\tRULE")
	for _, r := range rules {
		fmt.Fprintf(table, "%d\t%d\t%d\t%d\t%s\n", r.ID, r.Matched, r.Hits, r.Overflows, api.FaultArguments(r.Rule))
	}
	return table.Flush()
}

type faultAddCommand struct {
	faultRuleFlags
	faultFlags
}

type faultRuleFlags struct {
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

func (c *faultAddCommand) Run(ctx context.Context) error {
	r, err := c.rule("--")
	if err != nil {
		return err
	}
	return c.call(ctx, api.FaultAddCall, r)
}

// rule names a bad field as the user wrote it, after a prefix.
func (c *faultRuleFlags) rule(prefix string) (r fault.Rule, err error) {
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

type faultListCommand struct{ faultFlags }

func (c *faultListCommand) Run(ctx context.Context) error {
	return c.call(ctx, api.FaultListCall, nil)
}

type faultRemoveCommand struct {
	ID uint64 `arg:"" help:"The rule's ID, as list prints it."`
	faultFlags
}

func (c *faultRemoveCommand) Run(ctx context.Context) error {
	return c.call(ctx, api.FaultRemoveCall, c.ID)
}

type faultClearCommand struct{ faultFlags }

func (c *faultClearCommand) Run(ctx context.Context) error {
	return c.call(ctx, api.FaultClearCall, nil)
}
