// Package perfcmd is roced perftest: it turns the flags into a test, and runs that on a device.
package perfcmd

import (
	"context"
	"errors"
	"os"

	"github.com/roced/roced/internal/daemon"
	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/tool/devargs"
)

// Run performs the command.
func (c *Command) Run(ctx context.Context) error {
	options, err := c.options()
	if err != nil {
		return err
	}
	reporter := perftest.Table(os.Stdout)
	if c.Output != "" {
		reporter, err = perftest.Figure(os.Stdout, options.Test, c.Output)
	} else if c.JSON {
		reporter = perftest.JSON(os.Stdout)
	}
	if err != nil {
		return err
	}
	d, err := c.openFor(ctx, options)
	if err != nil {
		return err
	}
	options.TimeScale = c.TimeScale // which may be the daemon's
	return errors.Join(perftest.Run(ctx, d, options, reporter), d.Close())
}

// openFor gives a NIC of our own a connection manager, if the test needs one. The daemon has its own.
func (c *Command) openFor(ctx context.Context, options perftest.Options) (rdma.Device, error) {
	checkHost := func(routes route.Table) error { return daemon.BlameBinding(options.CheckHost(ctx, routes.Port())) }
	if c.Interface == "" || !c.RDMACM && !c.CommRDMACM {
		return c.OpenDevice(ctx, 0, checkHost)
	}
	d, err := c.Open(0, devargs.Warnings(), checkHost)
	if err != nil {
		return nil, err
	}
	return perftest.WithCM(d)
}
