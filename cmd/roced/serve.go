package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/coreos/go-systemd/v22/journal"
	"go.uber.org/zap"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/daemon/backoff"
	"github.com/roced/roced/internal/daemon/capture"
	"github.com/roced/roced/internal/daemon/logs"
	"github.com/roced/roced/internal/daemon/metrics"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/tool/perftest"
)

type serveCommand struct {
	Config  string         `placeholder:"FILE" help:"A TOML file whose keys are these flags. Flags win. SIGHUP reads it again."`
	BackOff backoff.Record `placeholder:"DIR" help:"Count failed runs in this directory, and wait longer after each before attaching again."`
	settings
}

// daemon is a running roced serve.
type daemon struct {
	settings *settings
	level    zap.AtomicLevel
	limiter  logs.Limiter
	// log is for what peers and clients cause, and ownLog, which drops nothing, for what the operator does.
	log, ownLog *zap.Logger

	device         *device.Device
	ports          ports
	control        *connmgr.Manager
	cm             *ibcm.Manager
	target         *perftest.Target
	metrics        *metrics.Endpoint
	metricsAddress string
	recorder       capture.Recorder
	// closers run in reverse, before the device closes.
	closers []func()
}

func (c *serveCommand) Run(ctx context.Context, commandLine *kong.Context) (err error) {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	load := func() (*settings, error) { return loadSettings(c.Config, commandLine) }

	d := &daemon{level: zap.NewAtomicLevel()}
	if d.settings, err = load(); err != nil {
		return err
	}
	toJournal, _ := journal.StderrIsJournalStream() // if in doubt, it is not
	d.ownLog = logs.New(os.Stderr, d.level, toJournal)
	d.log = d.limiter.Bounded(d.ownLog)
	defer func() {
		if ctx.Err() != nil { // the operator's next start need not wait
			c.BackOff.Clear()
		}
	}()
	if !d.backOff(ctx, c.BackOff.Failures()) {
		return nil
	}
	defer d.ports.close()
	if err := d.attach(c.BackOff); err != nil {
		return d.settings.origins.Locate(err)
	}
	defer time.AfterFunc(backoff.Steady, c.BackOff.Clear).Stop()
	defer func() {
		for _, closer := range slices.Backward(d.closers) {
			closer()
		}
		if err = errors.Join(err, d.device.Close()); err == nil {
			d.ownLog.Info("stopped", zap.NamedError("cause", context.Cause(ctx)))
		}
	}()
	if err := d.start(); err != nil {
		return err
	}

	serving, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	workers.Go(func() { d.ports.calls.Serve(serving) })
	return d.supervise(ctx, hangUps, load)
}

// attach opens the device, once every setting has been checked and every port bound.
func (d *daemon) attach(record backoff.Record) (err error) {
	d.device, err = d.settings.open(d.settings.MTU, d.log, func(routes route.Table) error {
		if err := d.ports.bind(d.settings, routes.Port().Name, d.ownLog); err != nil {
			return blameSetting(err)
		}
		if err := record.Add(); err != nil {
			return configError{fmt.Errorf("--back-off needs a directory that the daemon may write to: %w", err)}
		}
		return nil
	})
	return err
}

// start opens everything that stands on the device.
func (d *daemon) start() (err error) {
	if d.cm, err = ibcm.New(d.device.Management()); err != nil {
		return err
	}
	d.closers = append(d.closers, d.cm.Close)
	calls := d.ports.calls
	d.control = connmgr.New(d.device, d.settings.control(), d.log)
	d.target = perftest.NewTarget(d.device, d.cm, d.log)
	d.closers = append(d.closers, calls.Close, d.control.Close, d.target.Close, func() { d.metrics.Close() })

	api.HandleStatus(calls, d.status)
	calls.HandleSessions(newSessions(d.device, d.cm, d.log).Serve)
	d.recorder.Device = d.device
	handleCapture(calls, &d.recorder, d.ownLog)
	handleFaults(calls, d.device, d.ownLog)

	d.control.Serve(d.ports.control)
	d.serveMetrics(d.ports.metrics, d.settings.Metrics)
	target := d.settings.target()
	target.Bound = d.ports.perftest
	return errors.Join(d.target.Configure(target), d.level.UnmarshalText([]byte(d.settings.LogLevel)))
}

// apply puts the reloadable settings in force.
func (d *daemon) apply(s *settings) error {
	d.control.Reconfigure(s.control())
	if err := d.control.Move(uint16(s.ControlPort)); err != nil {
		return err
	}
	if err := d.target.Configure(s.target()); err != nil {
		return err
	}
	if err := d.moveMetrics(s.Metrics); err != nil {
		return err
	}
	return d.level.UnmarshalText([]byte(s.LogLevel))
}

func (d *daemon) moveMetrics(address string) error {
	if address == d.metricsAddress {
		return nil
	}
	d.metrics.Close()
	listener, err := bindMetrics(address, d.ownLog)
	d.serveMetrics(listener, address)
	return err
}

// serveMetrics serves none on a nil listener.
func (d *daemon) serveMetrics(listener net.Listener, address string) {
	d.metrics, d.metricsAddress = nil, ""
	if listener != nil {
		d.metrics, d.metricsAddress = metrics.Serve(listener, d.status, d.log), address
	}
}

func (d *daemon) status() (s api.Status, err error) {
	s = api.Status{
		Version: version(), PID: os.Getpid(),
		Control: d.control.Status(), Perftest: d.target.Status(), LogLinesDropped: d.limiter.Dropped(),
		CaptureFramesLost: d.recorder.Lost(),
	}
	if s.CM, err = d.cm.Status(); err != nil {
		return s, err
	}
	s.Status, err = d.device.Status()
	return s, err
}

// reload changes all that it can, or nothing.
func (d *daemon) reload(load func() (*settings, error)) error {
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
	if d.settings = s; waiting != nil {
		d.ownLog.Warn("some settings change only with a restart", zap.Strings("keys", waiting))
	}
	d.ownLog.Info("reloaded", zap.Strings("changed", changed))
	return nil
}

func (d *daemon) logReady() error {
	s, err := d.device.Status()
	if err != nil {
		return err
	}
	d.ownLog.Info("ready",
		zap.String("interface", s.Interface), zap.Bool("up", s.Up), zap.Stringers("addresses", s.Addresses),
		zap.String("backend", s.Backend), zap.String("mode", s.Mode), zap.String("reason", s.Reason),
		zap.Int("path_mtu", int(s.MTU)), zap.Uint64("control_port", uint64(d.settings.ControlPort)), zap.String("socket", d.settings.socket(s.Interface)))
	return nil
}
