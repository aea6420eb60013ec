package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/coreos/go-systemd/v22/journal"
	"go.uber.org/zap"

	"github.com/roced/roced/internal/capture"
	"github.com/roced/roced/internal/cm"
	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/logs"
	"github.com/roced/roced/internal/metrics"
	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/internal/server"
)

type serveCommand struct {
	Config string `placeholder:"FILE" help:"A TOML file whose keys are these flags. Flags win. SIGHUP reads it again."`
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
	calls          *server.Server
	control        *connmgr.Manager
	cm             *cm.Manager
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
	if d.device, err = d.settings.open(d.settings.MTU, d.log); err != nil {
		return err
	}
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
	workers.Go(func() { d.calls.Serve(serving) })
	return d.supervise(ctx, hangUps, load)
}

// start opens everything that stands on the device.
func (d *daemon) start() (err error) {
	if d.cm, err = cm.New(d.device); err != nil {
		return err
	}
	d.closers = append(d.closers, d.cm.Close)
	if d.calls, err = server.Listen(d.socket()); err != nil {
		return fmt.Errorf("%w (--socket names another path)", err)
	}
	d.control = connmgr.New(d.device, d.settings.control(), d.log)
	d.target = perftest.NewTarget(d.device, d.cm, d.log)
	d.closers = append(d.closers, d.calls.Close, d.control.Close, d.target.Close, func() { d.metrics.Close() })

	server.HandleStatus(d.calls, d.status)
	d.calls.HandleSessions(newSessions(d.device, d.cm, d.log).Serve)
	d.recorder.Device = d.device
	handleCapture(d.calls, &d.recorder, d.ownLog)
	handleFaults(d.calls, d.device, d.ownLog)
	return d.apply(d.settings)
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

// moveMetrics lets a second instance start without metrics, rather than not at all, if nobody chose the address.
func (d *daemon) moveMetrics(address string) (err error) {
	if address == d.metricsAddress {
		return nil
	}
	d.metrics.Close()
	if d.metrics, d.metricsAddress = nil, ""; address == metricsOff {
		return nil
	}
	switch d.metrics, err = metrics.Listen(address, d.status, d.log); {
	case err == nil:
		d.metricsAddress = address
	case address == defaultMetrics:
		d.ownLog.Warn("no metrics: give this instance another address with --metrics", zap.Error(err))
	default:
		return fmt.Errorf("serve metrics: %w (--metrics names another address, or off)", err)
	}
	return nil
}

func (d *daemon) status() (s server.Status, err error) {
	s = server.Status{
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

func (d *daemon) socket() string {
	return cmp.Or(d.settings.Socket, server.DefaultPath(d.device.Port().Name))
}

func (d *daemon) logReady() error {
	s, err := d.device.Status()
	if err != nil {
		return err
	}
	d.ownLog.Info("ready",
		zap.String("interface", s.Interface), zap.Bool("up", s.Up), zap.Stringers("addresses", s.Addresses),
		zap.String("backend", s.Backend), zap.String("mode", s.Mode), zap.String("reason", s.Reason),
		zap.Int("path_mtu", int(s.MTU)), zap.Uint64("control_port", uint64(d.settings.ControlPort)), zap.String("socket", d.socket()))
	return nil
}
