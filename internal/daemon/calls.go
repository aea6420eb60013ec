package daemon

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/session"
	"github.com/roced/roced/internal/link/fault"
	"github.com/roced/roced/internal/rdma"
)

// serveCalls adds sessions, the status, captures and faults to the socket, and answers on it until wait returns.
func (d *daemon) serveCalls(ctx context.Context, wait func(*session.Service) error) error {
	sessions := session.New(d.device, d.log)
	sessions.Limits.RingBytes = ringBytesWithinLimits(sessions.Limits.RingBytes)
	sessions.ServeCM(d.cm)
	d.ports.calls.HandleSessions(sessions.Serve)
	admin.Handle(d.ports.calls, api.StatusCall, d.statusFor)
	d.recorder.Device = d.device
	admin.Handle(d.ports.calls, api.CaptureCall, privileged("capture", d.capture))
	d.handleFaults()

	serving, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	workers.Go(func() { d.ports.calls.Serve(serving) })
	return wait(sessions)
}

// statusFor shows queue pairs and transfers only to a privileged caller, since their numbers help to forge packets.
func (d *daemon) statusFor(_ context.Context, peer admin.Peer, _ struct{}) (api.Status, error) {
	if peer.Privileged() {
		return d.status(d.device.Status)
	}
	s, err := d.summary()
	s.Control.Transfers = []connmgr.Transfer{}
	return s, err
}

func (d *daemon) summary() (api.Status, error) { return d.status(d.device.Summary) }

func (d *daemon) status(ofDevice func() (rdma.Status, error)) (s api.Status, err error) {
	s = api.Status{Version: Version(), PID: os.Getpid(), LogLinesDropped: d.limiter.Dropped(), CaptureFramesLost: d.recorder.Lost()}
	if d.control != nil { // a private daemon has neither
		s.Control, s.Perftest = d.control.Status(), d.target.Status()
	}
	if s.CM, err = d.cm.Status(); err != nil {
		return s, err
	}
	s.Status, err = ofDevice()
	return s, err
}

// privileged keeps other members of the socket's group from seeing or harming everyone's traffic.
func privileged[A, R any](action string, f func(admin.Peer, A) (R, error)) func(context.Context, admin.Peer, A) (R, error) {
	return func(_ context.Context, peer admin.Peer, arguments A) (none R, _ error) {
		if !peer.Privileged() {
			return none, fmt.Errorf("user %d may not %s: run as root or as the daemon's user", peer.UID, action)
		}
		return f(peer, arguments)
	}
}

func (d *daemon) capture(peer admin.Peer, a api.CaptureArguments) (admin.Stream, error) {
	stream, err := d.recorder.Start(a.Snaplen)
	if err != nil {
		return admin.Stream{}, err
	}
	return admin.Stream{Run: func(ctx context.Context, w io.Writer) {
		d.ownLog.Info("capture started", zap.Uint32("uid", peer.UID), zap.Int("pid", peer.PID))
		before := d.recorder.Lost()
		_ = stream(ctx, w) // a client may simply go
		d.ownLog.Info("capture ended", zap.Uint64("frames_lost", d.recorder.Lost()-before))
	}}, nil
}

func (d *daemon) handleFaults() {
	const action = "use fault rules"
	injector, calls := fault.NewInjector(d.device), d.ports.calls
	logged := func(message string, err error, rules ...fault.Status) ([]fault.Status, error) {
		if err != nil {
			return nil, err
		}
		for _, r := range rules {
			d.ownLog.Info(message, zap.Uint64("id", r.ID), zap.String("rule", api.FaultArguments(r.Rule)), zap.Uint64("hits", r.Hits))
		}
		return rules, nil
	}
	admin.Handle(calls, api.FaultAddCall, privileged(action, func(_ admin.Peer, r fault.Rule) ([]fault.Status, error) {
		rule, err := injector.Add(r)
		return logged("fault rule added", err, rule)
	}))
	admin.Handle(calls, api.FaultListCall, privileged(action, func(admin.Peer, struct{}) ([]fault.Status, error) { return injector.List() }))
	admin.Handle(calls, api.FaultRemoveCall, privileged(action, func(_ admin.Peer, id uint64) ([]fault.Status, error) {
		rule, err := injector.Remove(id)
		return logged("fault rule removed", err, rule)
	}))
	admin.Handle(calls, api.FaultClearCall, privileged(action, func(admin.Peer, struct{}) ([]fault.Status, error) {
		rules, err := injector.Clear()
		return logged("fault rule removed", err, rules...)
	}))
}
