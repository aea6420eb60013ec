package main

import (
	"errors"
	"fmt"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/nic"
)

// nicFlags are the flags of every command that runs a NIC.
type nicFlags struct {
	Interface string  `group:"NIC" placeholder:"IF" help:"Ethernet interface to run on."`
	Backend   string  `group:"NIC" enum:"auto,xdp,packet" default:"auto" help:"How frames reach the interface: ${enum}."`
	Offload   string  `group:"NIC" enum:"auto,on,off" default:"auto" help:"Send trains of packets on the packet backend: ${enum}."`
	ECN       bool    `group:"NIC" negatable:"" default:"true" help:"Mark packets ECN-capable."`
	QPRate    float64 `group:"NIC" placeholder:"GBIT" help:"Limit each queue pair to this many Gbit/s."`
	CPU       []int   `group:"NIC" placeholder:"N" help:"Pin the engine's loop to these CPUs."`
}

// open starts the NIC. A path MTU of zero is the largest that the link carries.
func (f *nicFlags) open(mtu bth.MTU, log *zap.Logger) (*device.Device, error) {
	rate := f.QPRate * 1e9
	switch {
	case f.Interface == "":
		return nil, errors.New("name the Ethernet interface with --interface (ip link lists them)")
	case rate != 0 && !(rate >= device.MinRateLimit): //nolint:staticcheck // refuses NaN too
		return nil, fmt.Errorf("--qp-rate is %g; the least is %g", f.QPRate, device.MinRateLimit/1e9)
	}
	return device.Open(device.Config{
		Interface: f.Interface, Backend: f.Backend, Offload: nic.Offload(f.Offload), MTU: mtu,
		NoECN: !f.ECN, RateLimit: rate, CPUs: f.CPU, Log: log,
	})
}

// newLogger logs to standard error: a line of text with its fields as JSON, which keeps a peer's text on
// its own line.
func newLogger(level zapcore.Level) *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime, config.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(config), zapcore.Lock(os.Stderr), level))
}
