package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/vishvananda/netlink"
	"go.uber.org/zap"

	"github.com/roced/roced/internal/daemon/backoff"
)

// supervise keeps systemd informed and obeys SIGHUP, until the context ends or the interface is removed.
func (d *daemon) supervise(ctx context.Context, hangUps <-chan os.Signal, load func() (*Settings, error)) error {
	watchdog, err := systemd.SdWatchdogEnabled(false)
	if err != nil {
		return err
	}
	removed, err := awaitRemoval(ctx, d.device.Port().Name)
	if err != nil {
		return err
	}
	s, err := d.device.Summary()
	if err != nil {
		return err
	}
	d.ownLog.Info("ready",
		zap.String("interface", s.Interface), zap.Bool("up", s.Up), zap.Stringers("addresses", s.Addresses),
		zap.String("backend", s.Backend), zap.String("mode", s.Mode), zap.String("reason", s.Reason),
		zap.Int("path_mtu", int(s.MTU)), zap.Uint64("control_port", uint64(d.settings.ControlPort)), zap.String("socket", d.settings.socket(s.Interface)))
	d.notify(systemd.SdNotifyReady)
	defer d.notify(systemd.SdNotifyStopping)
	if watchdog > 0 {
		go d.feedWatchdog(ctx, watchdog/4)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-removed:
			return fmt.Errorf("the interface %s was removed", d.device.Port().Name)
		case <-hangUps:
			d.notify(systemd.SdNotifyReloading + "\n" + systemd.SdNotifyMonotonicUsec())
			if err := d.reload(load); err != nil {
				d.ownLog.Error("the reload failed, and the old settings stay", zap.Error(err))
			}
			d.notify(systemd.SdNotifyReady)
		}
	}
}

// backOff waits as long as earlier failures call for, and reports false if the context ended first.
func (d *daemon) backOff(ctx context.Context, failures int) bool {
	delay := backoff.Delay(failures)
	if delay == 0 {
		return true
	}
	d.ownLog.Warn("waiting before attaching again, since that can reset the link; a restart by hand ends the wait",
		zap.Int("failed_runs", failures), zap.Stringer("wait", delay))
	const startAllowance = 90 * time.Second // systemd's default
	d.notify(fmt.Sprint("EXTEND_TIMEOUT_USEC=", (delay + startAllowance).Microseconds()))
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}

// feedWatchdog falls silent while the engine's loop is stuck, so that systemd restarts the daemon.
func (d *daemon) feedWatchdog(ctx context.Context, interval time.Duration) {
	for tick := time.Tick(interval); ctx.Err() == nil && d.device.AwaitTurn() == nil; <-tick {
		d.notify(systemd.SdNotifyWatchdog)
	}
}

// notify does nothing outside systemd.
func (d *daemon) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		d.log.Warn("cannot notify systemd", zap.Error(err))
	}
}

// awaitRemoval signals when the interface has gone. The link never works again then, even if another takes
// the name, so only a restart helps.
func awaitRemoval(ctx context.Context, name string) (<-chan struct{}, error) {
	wire, err := netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("find the interface %s: %w", name, err)
	}
	index, removed := wire.Attrs().Index, make(chan struct{})
	go func() {
		for tick := time.Tick(removalInterval); ctx.Err() == nil; <-tick {
			if _, err := netlink.LinkByIndex(index); errors.As(err, new(netlink.LinkNotFoundError)) {
				close(removed)
				return
			}
		}
	}()
	return removed, nil
}

const removalInterval = 2 * time.Second
