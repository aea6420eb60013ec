package main

import (
	"context"
	"os"

	"github.com/alecthomas/kong"

	"github.com/roced/roced/internal/daemon"
	"github.com/roced/roced/internal/daemon/backoff"
)

type serveCommand struct {
	Config  string         `placeholder:"FILE" help:"A TOML file whose keys are these flags. Flags win. SIGHUP reads it again."`
	BackOff backoff.Record `placeholder:"DIR" help:"Count failed runs in this directory, and wait longer after each before attaching again."`
	daemon.Settings
}

func (c *serveCommand) Run(ctx context.Context, commandLine *kong.Context) error {
	return daemon.Serve(ctx, func() (*daemon.Settings, error) { return daemon.Load(c.Config, commandLine) }, c.BackOff)
}

type configCommand struct {
	Check configCheckCommand `cmd:"" help:"Check a configuration file, and print the settings that it gives."`
}

type configCheckCommand struct {
	File  string `arg:"" help:"A TOML file, such as /etc/roced/eth1.toml."`
	Quiet bool   `short:"q" help:"Print only what is wrong."`
}

func (c *configCheckCommand) Run() error {
	s, err := daemon.Load(c.File, nil)
	if err != nil || c.Quiet {
		return err
	}
	return s.Print(os.Stdout)
}
