package main

import (
	"errors"
	"fmt"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/daemon/logs"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// nicFlags are the flags of every command that runs a NIC.
type nicFlags struct {
	Interface string      `group:"NIC" placeholder:"IF" help:"Ethernet interface to run on."`
	Backend   string      `group:"NIC" enum:"auto,xdp,packet" default:"auto" help:"How frames reach the interface: ${enum}."`
	Offload   string      `group:"NIC" enum:"auto,on,off" default:"auto" help:"Send trains of packets on the packet backend: ${enum}."`
	ECN       bool        `group:"NIC" negatable:"" default:"true" help:"Mark packets ECN-capable."`
	QPRate    float64     `group:"NIC" placeholder:"GBIT" help:"Limit each queue pair to this many Gbit/s."`
	CPU       config.CPUs `group:"NIC" placeholder:"LIST" help:"Pin the engine's loop to these CPUs: 2, 0-1 or 0,2-3."`
	BusyPoll  bool        `group:"NIC" help:"On xdp, run the driver's receive work on the loop's core."`
}

func (f *nicFlags) check() error {
	if rate := f.QPRate * 1e9; rate != 0 && !(rate >= rdma.MinRateLimit) { // refuses NaN too
		return fmt.Errorf("--qp-rate is %g; the least is %g", f.QPRate, rdma.MinRateLimit/1e9)
	}
	return nil
}

// open starts the NIC. A path MTU of zero is the largest that the link carries. beforeAttach is
// device.Config's.
func (f *nicFlags) open(mtu bth.MTU, log *zap.Logger, beforeAttach func(route.Table) error) (*device.Device, error) {
	if f.Interface == "" {
		return nil, configError{errors.New("name the Ethernet interface with --interface (ip link lists them)")}
	}
	if err := f.check(); err != nil {
		return nil, configError{err}
	}
	d, err := device.Open(device.Config{
		Interface: f.Interface, Backend: f.Backend, Offload: rdma.Offload(f.Offload), MTU: mtu,
		NoECN: !f.ECN, RateLimit: f.QPRate * 1e9, CPUs: f.CPU, BusyPoll: f.BusyPoll, Log: log, BeforeAttach: beforeAttach,
	})
	if errors.As(err, new(device.SettingError)) {
		return nil, configError{err}
	}
	return d, err
}

// newLogger logs to standard error.
func newLogger(level zapcore.Level) *zap.Logger { return logs.New(os.Stderr, level, false) }
