package main

import (
	"context"
	"fmt"
	"os"
	"sync"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/daemon/logs"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/tool/launch"
)

// memoryDaemonCommand is what roced run starts when there is no daemon.
type memoryDaemonCommand struct {
	Detach    bool
	Directory string `arg:""`
}

func (c *memoryDaemonCommand) Run(ctx context.Context) error {
	if c.Detach {
		return launch.Detach(again("memory-daemon", c.Directory))
	}
	shared := launch.Shared(c.Directory)
	calls, err := admin.Listen(shared.Socket())
	if err != nil {
		return fmt.Errorf("%w (TMPDIR chooses the directory)", err)
	}
	defer calls.Close()
	var limiter logs.Limiter
	log := limiter.Bounded(logs.New(os.Stderr, zap.InfoLevel, false))
	d, err := device.OpenLocal(device.Config{Log: log})
	if err != nil {
		return err
	}
	defer d.Close()
	manager, err := ibcm.New(d.Management())
	if err != nil {
		return err
	}
	defer manager.Close()
	sessions := newSessions(d, manager, log)
	calls.HandleSessions(sessions.Serve)
	api.HandleStatus(calls, func() (s api.Status, err error) {
		s = api.Status{Version: version(), PID: os.Getpid(), LogLinesDropped: limiter.Dropped()}
		if s.CM, err = manager.Status(); err == nil {
			s.Status, err = d.Status()
		}
		return s, err
	})
	if err := shared.Ready(); err != nil {
		return err
	}

	serving, stop := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	workers.Go(func() { calls.Serve(serving) })
	return shared.AwaitLastUser(ctx, sessions.Sessions)
}
