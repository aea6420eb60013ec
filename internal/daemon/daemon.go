// Package daemon starts, reloads and stops roced serve, and answers the calls on its socket.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"go.uber.org/zap"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/daemon/backoff"
	"github.com/roced/roced/internal/daemon/capture"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/daemon/logs"
	"github.com/roced/roced/internal/daemon/metrics"
	"github.com/roced/roced/internal/daemon/target"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ipc/session"
	"github.com/roced/roced/internal/route"
)

// daemon is a running roced serve.
type daemon struct {
	settings *Settings
	level    zap.AtomicLevel
	limiter  *logs.Limiter
	// log is for what peers and clients cause, and ownLog, which drops nothing, for what the operator does.
	log, ownLog *zap.Logger

	device         *device.Device
	ports          ports
	control        *connmgr.Manager
	cm             *ibcm.Manager
	target         *target.Target
	metrics        *metrics.Server
	metricsAddress string
	recorder       capture.Recorder
}

// Serve runs the daemon until ctx ends. It calls load at the start and on each SIGHUP.
func Serve(ctx context.Context, load func() (*Settings, error), failures backoff.Record) (err error) {
	tuneRuntime()
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)

	d := &daemon{level: zap.NewAtomicLevel(), limiter: logs.NewLimiter()}
	if d.settings, err = load(); err != nil {
		return err
	}
	toJournal, _ := journal.StderrIsJournalStream() // if in doubt, it is not
	d.ownLog = logs.New(os.Stderr, d.level, toJournal)
	d.log = d.limiter.Bounded(d.ownLog)
	defer func() {
		if ctx.Err() != nil { // the operator's next start need not wait
			failures.Clear()
		}
	}()
	if !d.backOff(ctx, failures.Failures()) {
		return nil
	}
	defer d.ports.close()
	// The device opens once every setting has been checked and every port bound.
	d.device, err = d.settings.Open(d.settings.MTU, d.log, func(routes route.Table) error {
		if err := d.ports.bind(d.settings, routes.Port().Name, d.ownLog); err != nil {
			return BlameBinding(err)
		}
		if err := failures.Add(); err != nil {
			return configError{fmt.Errorf("--back-off needs a directory that the daemon may write to: %w", err)}
		}
		return nil
	})
	if err != nil {
		return d.settings.origins.Locate(err)
	}
	defer time.AfterFunc(backoff.Steady, failures.Clear).Stop()
	defer func() {
		err = errors.Join(err, d.device.Close())
		if err == nil {
			d.ownLog.Info("stopped", zap.NamedError("cause", context.Cause(ctx)))
		}
	}()
	return d.serve(ctx, func() error { return d.supervise(ctx, hangUps, load) })
}

// serve opens everything that stands on the device, and keeps it open until wait returns.
func (d *daemon) serve(ctx context.Context, wait func() error) (err error) {
	if d.cm, err = ibcm.New(d.device.Management()); err != nil {
		return err
	}
	defer d.cm.Close()
	d.control = connmgr.New(d.device, d.settings.control(), d.log)
	defer d.control.Close()
	d.target = target.New(d.device, d.cm, d.log)
	defer d.target.Close()
	d.control.Serve(d.ports.control)
	d.serveMetrics(d.ports.metrics, d.settings.Metrics)
	defer func() { d.metrics.Close() }() // a reload may replace it

	standing := d.settings.target()
	standing.Bound = d.ports.perftest
	if err := errors.Join(d.target.Configure(standing), d.level.UnmarshalText([]byte(d.settings.LogLevel))); err != nil {
		return err
	}
	return d.serveCalls(ctx, func(*session.Service) error { return wait() })
}

// apply puts the reloadable settings in force.
func (d *daemon) apply(s *Settings) error {
	d.control.Reconfigure(s.control())
	if err := d.control.Move(uint16(s.ControlPort)); err != nil {
		return config.Blame("control-port", err)
	}
	if err := d.target.Configure(s.target()); err != nil {
		return config.Blame("perftest-port", err)
	}
	if s.Metrics != d.metricsAddress {
		d.metrics.Close()
		listener, err := bindMetrics(s.Metrics, d.ownLog)
		d.serveMetrics(listener, s.Metrics)
		if err != nil {
			return err
		}
	}
	return d.level.UnmarshalText([]byte(s.LogLevel))
}

// serveMetrics serves none on a nil listener.
func (d *daemon) serveMetrics(listener net.Listener, address string) {
	d.metrics, d.metricsAddress = nil, ""
	if listener != nil {
		d.metrics, d.metricsAddress = metrics.Serve(listener, d.summary, d.log), address
	}
}

// reload changes all that it can, or nothing.
func (d *daemon) reload(load func() (*Settings, error)) error {
	s, err := load()
	if err != nil {
		return err
	}
	var changed, waiting []string
	for _, key := range s.origins.Changed(d.settings.origins) {
		if slices.Contains(reloadable, key) {
			changed = append(changed, key)
		} else {
			waiting = append(waiting, key)
			s.origins.Keep(key, d.settings.origins)
		}
	}
	if err := d.apply(s); err != nil {
		return errors.Join(s.origins.Locate(err), d.apply(d.settings))
	}
	d.settings = s
	if waiting != nil {
		d.ownLog.Warn("some settings change only with a restart", zap.Strings("keys", waiting))
	}
	d.ownLog.Info("reloaded", zap.Strings("changed", changed))
	return nil
}

// Version is that of the running program.
func Version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "(unknown)"
	}
	return info.Main.Version
}
