package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ipc/admin"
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

type faultAddCommand struct {
	Action    string `arg:"" enum:"drop,duplicate,reorder,delay,corrupt,ecn" help:"What to do to a packet: ${enum}."`
	Direction string `required:"" enum:"in,out,both" placeholder:"in|out|both" help:"Packets that the daemon receives, sends, or both."`

	QP     *number     `group:"Matching" placeholder:"QPN" help:"Destination QPN in the packet: the daemon's own going in, the peer's going out."`
	Opcode *opcodeFlag `group:"Matching" placeholder:"OP" help:"Opcode, as a number or a name such as RC_ACKNOWLEDGE."`
	PSN    *number     `group:"Matching" placeholder:"PSN" help:"Packet sequence number."`
	Peer   netip.Addr  `group:"Matching" placeholder:"IP" help:"Address of the other host."`

	Nth         *number `group:"Choosing" placeholder:"N" help:"Start at the Nth matching packet, counted from 1. Alone, hit only that one."`
	Count       *number `group:"Choosing" placeholder:"N" help:"Stop after N hits; 0 is never."`
	Probability float64 `group:"Choosing" default:"1" placeholder:"P" help:"Chance of hitting each packet: 0.01 is 1%."`
	Seed        *number `group:"Choosing" placeholder:"N" help:"Seed, to repeat a run (default: random, and printed)."`

	Delay time.Duration `placeholder:"TIME" help:"How long delay holds a packet, or the longest that reorder does (10ms)."`
	faultFlags
}

func (c *faultAddCommand) Run(ctx context.Context) error {
	rule, err := c.rule()
	if err != nil {
		return err
	}
	return c.run(ctx, "fault.add", rule)
}

func (c *faultAddCommand) rule() (r fault.Rule, err error) {
	r = fault.Rule{
		Action: fault.Action(c.Action), Direction: fault.Direction(c.Direction), Opcode: (*bth.Opcode)(c.Opcode),
		Peer: c.Peer, Probability: c.Probability, Seed: uint64(rand.Uint32()), Delay: c.Delay,
	}
	if r.DestQP, err = field24[bth.QPN]("--qp", c.QP); err != nil {
		return r, err
	}
	if r.PSN, err = field24[bth.PSN]("--psn", c.PSN); err != nil {
		return r, err
	}
	if c.Nth != nil {
		if *c.Nth == 0 {
			return r, errors.New("--nth counts from 1")
		}
		if r.Skip = uint64(*c.Nth) - 1; c.Probability == 1 {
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

func field24[T ~uint32](flag string, n *number) (*T, error) {
	if n == nil {
		return nil, nil
	}
	if *n >= 1<<24 {
		return nil, fmt.Errorf("%s is %#x; the most is 0xffffff", flag, uint64(*n))
	}
	return new(T(*n)), nil
}

// opcodeFlag is an opcode by its number, or by the name that roced decode prints.
type opcodeFlag bth.Opcode

func (o *opcodeFlag) UnmarshalText(text []byte) error {
	var n number
	isNumber := n.UnmarshalText(text) == nil
	for op := range number(256) {
		if isNumber && op == n || strings.EqualFold(bth.Opcode(op).String(), string(text)) {
			*o = opcodeFlag(op)
			return nil
		}
	}
	return fmt.Errorf("%q is not an opcode: give 0 to 255, or a name such as RC_RDMA_WRITE_LAST or CNP", text)
}

type faultListCommand struct{ faultFlags }

func (c *faultListCommand) Run(ctx context.Context) error { return c.run(ctx, "fault.list", nil) }

type faultRemoveCommand struct {
	ID uint64 `arg:"" help:"The rule's ID, as list prints it."`
	faultFlags
}

func (c *faultRemoveCommand) Run(ctx context.Context) error { return c.run(ctx, "fault.remove", c.ID) }

type faultClearCommand struct{ faultFlags }

func (c *faultClearCommand) Run(ctx context.Context) error { return c.run(ctx, "fault.clear", nil) }

func (f *faultFlags) run(ctx context.Context, call string, arguments any) error {
	var rules []fault.Status
	if err := f.call(ctx, call, arguments, &rules); err != nil {
		return err
	}
	if f.JSON {
		return json.NewEncoder(os.Stdout).Encode(rules)
	}
	return printFaults(os.Stdout, rules)
}

func printFaults(w io.Writer, rules []fault.Status) error {
	if len(rules) == 0 {
		_, err := fmt.Fprintln(w, "no rules")
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tMATCHED\tHITS\tOVERFLOWS\tRULE")
	for _, r := range rules {
		fmt.Fprintf(table, "%d\t%d\t%d\t%d\t%s\n", r.ID, r.Matched, r.Hits, r.Overflows, faultArguments(r.Rule))
	}
	return table.Flush()
}

// faultArguments returns the arguments of roced fault add that make the rule again.
func faultArguments(r fault.Rule) string {
	text := fmt.Sprintf("%s --direction %s", r.Action, r.Direction)
	if r.DestQP != nil {
		text += fmt.Sprintf(" --qp %#x", uint32(*r.DestQP))
	}
	if r.Opcode != nil {
		text += " --opcode " + strings.TrimPrefix(r.Opcode.String(), "opcode ")
	}
	if r.PSN != nil {
		text += fmt.Sprintf(" --psn %#x", uint32(*r.PSN))
	}
	if r.Peer.IsValid() {
		text += fmt.Sprintf(" --peer %v", r.Peer)
	}
	if r.Skip != 0 {
		text += fmt.Sprintf(" --nth %d", r.Skip+1)
	}
	if r.Skip != 0 || r.Count != 0 {
		text += fmt.Sprintf(" --count %d", r.Count)
	}
	if r.Probability != 1 {
		text += fmt.Sprintf(" --probability %g", r.Probability)
	}
	if r.Probability != 1 || r.Action == fault.Corrupt {
		text += fmt.Sprintf(" --seed %d", r.Seed)
	}
	if r.Delay != 0 {
		text += fmt.Sprintf(" --delay %v", r.Delay)
	}
	return text
}

// handleFaults gives the daemon's socket the calls of roced fault.
func handleFaults(s *admin.Server, device fault.Device, log *zap.Logger) {
	injector := fault.NewInjector(device)
	logged := func(message string, rules []fault.Status, err error) ([]fault.Status, error) {
		if err != nil {
			return nil, err
		}
		for _, r := range rules {
			log.Info(message, zap.Uint64("id", r.ID), zap.String("rule", faultArguments(r.Rule)), zap.Uint64("hits", r.Hits))
		}
		return rules, nil
	}
	admin.Handle(s, "fault.add", privilegedFaultCall(func(r fault.Rule) ([]fault.Status, error) {
		status, err := injector.Add(r)
		return logged("fault rule added", []fault.Status{status}, err)
	}))
	admin.Handle(s, "fault.list", privilegedFaultCall(func(struct{}) ([]fault.Status, error) { return injector.List() }))
	admin.Handle(s, "fault.remove", privilegedFaultCall(func(id uint64) ([]fault.Status, error) {
		status, err := injector.Remove(id)
		return logged("fault rule removed", []fault.Status{status}, err)
	}))
	admin.Handle(s, "fault.clear", privilegedFaultCall(func(struct{}) ([]fault.Status, error) {
		rules, err := injector.Clear()
		return logged("fault rule removed", rules, err)
	}))
}

// privilegedFaultCall keeps other members of the socket's group from harming everyone's traffic.
func privilegedFaultCall[A any](f func(A) ([]fault.Status, error)) func(context.Context, admin.Peer, A) ([]fault.Status, error) {
	return func(_ context.Context, peer admin.Peer, arguments A) ([]fault.Status, error) {
		if !peer.Privileged() {
			return nil, fmt.Errorf("user %d may not use fault rules: run as root or as the daemon's user", peer.UID)
		}
		return f(arguments)
	}
}
