package daemon

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// NICSettings are the flags of every command that runs a NIC.
type NICSettings struct {
	Interface string      `group:"NIC" placeholder:"IF" help:"Interface to run on."`
	Backend   string      `group:"NIC" enum:"auto,xdp,packet,udp" default:"auto" help:"How frames reach the interface: ${enum}."`
	Offload   string      `group:"NIC" enum:"auto,on,off" default:"auto" help:"Send trains of packets on the packet backend: ${enum}."`
	ECN       bool        `group:"NIC" negatable:"" default:"true" help:"Mark packets ECN-capable."`
	Recovery  string      `group:"NIC" enum:"selective,go-back-n" default:"selective" help:"How RC recovers from loss: ${enum}."`
	QPRate    float64     `group:"NIC" placeholder:"GBIT" help:"Limit each queue pair to this many Gbit/s."`
	CPU       config.CPUs `group:"NIC" placeholder:"LIST" help:"Pin the engine's loop to these CPUs: 2, 0-1 or 0,2-3."`
	BusyPoll  bool        `group:"NIC" help:"On xdp, run the driver's receive work on the loop's core."`
	TimeScale clock.Scale `group:"NIC" default:"1" placeholder:"N" help:"Run every timer N times slower, for a simulated peer. A command that uses a daemon follows the daemon's."`
}

func (f *NICSettings) check() error {
	if rate := f.QPRate * 1e9; rate != 0 && !(rate >= rdma.MinRateLimit) { // refuses NaN too
		return config.Blame("qp-rate", fmt.Errorf("--qp-rate is %g; the least is %g", f.QPRate, rdma.MinRateLimit/1e9))
	}
	return nil
}

// Open starts the NIC. A path MTU of zero is the largest that the link carries. beforeAttach is
// device.Config's.
func (f *NICSettings) Open(mtu bth.MTU, log *zap.Logger, beforeAttach func(route.Table) error) (*device.Device, error) {
	if f.Interface == "" {
		return nil, configError{errors.New("name the Ethernet interface with --interface (ip link lists them)")}
	}
	if err := f.check(); err != nil {
		return nil, configError{err}
	}
	d, err := device.Open(device.Config{
		Interface: f.Interface, Backend: f.Backend, Offload: rdma.Offload(f.Offload), MTU: mtu,
		NoECN: !f.ECN, GoBackN: f.Recovery == "go-back-n",
		RateLimit: f.QPRate * 1e9, CPUs: f.CPU, BusyPoll: f.BusyPoll, TimeScale: f.TimeScale, Log: log, BeforeAttach: beforeAttach,
	})
	if setting, ok := errors.AsType[device.SettingError](err); ok {
		return nil, configError{config.Blame(setting.Setting, err)}
	}
	return d, err
}
