package main

import (
	"context"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/tool/devargs"
	"github.com/roced/roced/internal/tool/faults"
)

type faultCommand struct {
	Add    faultAddCommand    `cmd:"" help:"Add a rule."`
	List   faultListCommand   `cmd:"" help:"List the rules, with their counts."`
	Remove faultRemoveCommand `cmd:"" help:"Remove one rule."`
	Clear  faultClearCommand  `cmd:"" help:"Remove every rule, and let held packets go."`
}

// faultFlags are common to the subcommands, each of which prints the rules that it concerned.
type faultFlags struct {
	devargs.SocketFlag
	JSON bool `help:"Print the rules as a JSON array."`
}

func (c *faultFlags) call(ctx context.Context, name string, arguments any) error {
	return faults.Call(ctx, c.Socket, name, arguments, c.JSON)
}

type faultAddCommand struct {
	faults.RuleFlags
	faultFlags
}

func (c *faultAddCommand) Run(ctx context.Context) error {
	r, err := c.Rule()
	if err != nil {
		return err
	}
	return c.call(ctx, api.FaultAddCall, r)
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
