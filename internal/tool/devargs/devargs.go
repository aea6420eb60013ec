// Package devargs has the flags by which a command finds its device: a running daemon's, or one of its own.
package devargs

import (
	"context"
	"errors"
	"fmt"
	"os"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon"
	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/daemon/logs"
	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// SocketFlag is the flag of every command that talks to a running daemon.
type SocketFlag struct {
	Socket api.Socket `placeholder:"PATH" env:"ROCED_SOCKET" help:"The daemon's socket (default: the only one under /run/roced)."`
}

// Flags are the flags of a command that uses a running daemon, or with --interface a NIC of its own.
type Flags struct {
	SocketFlag
	daemon.NICSettings
}

// OpenDevice opens the device. The path MTU and the check before attaching are only for a NIC of our own.
// Afterwards f.TimeScale is the device's.
func (f *Flags) OpenDevice(ctx context.Context, mtu bth.MTU, beforeAttach func(route.Table) error) (rdma.Device, error) {
	if f.Interface != "" {
		d, err := f.Open(mtu, Warnings(), beforeAttach)
		if err != nil {
			return nil, err
		}
		return d, nil
	}
	if f.Backend != "auto" || f.Offload != "auto" || !f.ECN || f.Recovery != "selective" || f.QPRate != 0 || f.CPU != nil || f.BusyPoll {
		return nil, errors.New("the NIC flags need --interface: a running daemon has its own settings")
	}
	path, err := f.Socket.Find()
	if err != nil {
		return nil, fmt.Errorf("%w; or give --interface to run without a daemon", err)
	}
	d, err := client.Dial(ctx, path)
	if err != nil {
		return nil, err
	}
	if err := f.followTimeScale(d); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// followTimeScale takes the daemon's scale for the command's own waits, since the transport's timers are the daemon's.
func (f *Flags) followTimeScale(d rdma.Device) error {
	status, err := d.Status()
	if err != nil {
		return err
	}
	scale := max(status.TimeScale, 1)
	if f.TimeScale > 1 && f.TimeScale != scale {
		return fmt.Errorf("--time-scale is %d, but the daemon runs the timers, and its scale is %d: restart it with --time-scale %[1]d, or leave the flag out",
			f.TimeScale, scale)
	}
	if scale > 1 {
		fmt.Fprintf(os.Stderr, "roced: the daemon's timers run %d times slower (--time-scale), and so do this command's\n", scale)
	}
	f.TimeScale = scale
	return nil
}

// Warnings is the log of a NIC of our own.
func Warnings() *zap.Logger {
	return logs.NewLimiter().Bounded(logs.New(os.Stderr, zap.WarnLevel, false))
}
