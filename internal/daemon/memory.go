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

// ServeMemory runs a daemon on the memory link, which has only sessions and a status, until wait returns.
func ServeMemory(ctx context.Context, socket string, wait func(*session.Service) error) (err error) {
	tuneRuntime()
	d := &daemon{limiter: logs.NewLimiter()}
	d.log = d.limiter.Bounded(logs.New(os.Stderr, zap.InfoLevel, false))
	if d.ports.calls, err = admin.Listen(socket); err != nil {
		return fmt.Errorf("%w (TMPDIR chooses the directory)", err)
	}
	defer d.ports.close()
	if d.device, err = device.OpenLocal(device.Config{Log: d.log}); err != nil {
		return err
	}
	defer d.device.Close()
	if d.cm, err = ibcm.New(d.device.Management()); err != nil {
		return err
	}
	defer d.cm.Close()
	return d.serveCalls(ctx, wait)
}
