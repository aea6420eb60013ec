package main

import (
	"context"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/tool/faults"
	"github.com/roced/roced/internal/tool/launch"
)

type runCommand struct {
	Socket    api.Socket `placeholder:"PATH" env:"ROCED_SOCKET" help:"The daemon's socket (default: the only one under /run/roced, or else a daemon on the memory link)."`
	Memory    bool       `help:"Use the daemon on the memory link, whatever else is running."`
	Interface string     `placeholder:"IF" help:"Use a private daemon on this interface, which your runs share. It needs no rights."`

	Fault          []string `group:"With a daemon of the run's own" sep:"none" placeholder:"RULE" help:"Harm packets, as in 'drop 1%', 'delay 2ms opcode=RC_ACKNOWLEDGE' or 'corrupt nth=3'. May be repeated."`
	Capture        string   `group:"With a daemon of the run's own" placeholder:"FILE" help:"Record the packets as pcapng."`
	Stats          bool     `group:"With a daemon of the run's own" help:"Print what went over roced, on standard error."`
	RequireTraffic bool     `group:"With a daemon of the run's own" help:"Fail if nothing went over roced."`
	Recovery       string   `group:"With a daemon of the run's own" enum:"selective,go-back-n" default:"selective" help:"How RC recovers from loss: ${enum}."`

	Command []string `arg:"" passthrough:"partial" help:"The program and its arguments."`
}

func (c *runCommand) Run(ctx context.Context) error {
	rules, err := faults.Parse(c.Fault)
	if err != nil {
		return err
	}
	trial := launch.Trial{Faults: rules, Capture: c.Capture, Stats: c.Stats, RequireTraffic: c.RequireTraffic, GoBackN: c.Recovery == "go-back-n"}
	return launch.Run(ctx, c.Command, launch.Options{Socket: c.Socket, Memory: c.Memory, Interface: c.Interface, Trial: trial})
}

type privateDaemonCommand = launch.Daemon
