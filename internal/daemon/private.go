package daemon

import (
	"context"
	"fmt"
	"os"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/daemon/logs"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/session"
)

// Private is the daemon that roced run starts. It has no control datagram, perftest target or metrics.
type Private struct {
	// Interface is empty for the memory link.
	Interface string
	GoBackN   bool
}

// Serve runs the daemon until wait returns.
func (p Private) Serve(ctx context.Context, socket string, wait func(*session.Service) error) (err error) {
	tuneRuntime()
	d := &daemon{limiter: logs.NewLimiter(), ownLog: logs.New(os.Stderr, zap.InfoLevel, false)}
	d.log = d.limiter.Bounded(d.ownLog)
	if d.ports.calls, err = admin.Listen(socket); err != nil {
		return fmt.Errorf("%w (TMPDIR chooses the directory)", err)
	}
	defer d.ports.close()
	open := device.Open
	if p.Interface == "" {
		open = device.OpenLocal
	}
	if d.device, err = open(device.Config{Interface: p.Interface, Backend: "auto", GoBackN: p.GoBackN, Log: d.log}); err != nil {
		return err
	}
	defer d.device.Close()
	if d.cm, err = ibcm.New(d.device.Management()); err != nil {
		return err
	}
	defer d.cm.Close()
	if p.Interface != "" {
		s, err := d.device.Summary()
		if err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "roced: on %s with the %s backend (%s)\n", s.Interface, s.Backend, s.Reason)
	}
	return d.serveCalls(ctx, wait)
}
