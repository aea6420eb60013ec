package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/server"
)

type serveCommand struct {
	nicFlags
	MTU    bth.MTU `group:"NIC" placeholder:"N" help:"Path MTU: 256, 512, 1024, 2048 or 4096 (default: the largest that the link carries)."`
	Socket string  `placeholder:"PATH" help:"Where to listen for roced status and others (default /run/roced/IF/roced.sock)."`

	ControlPort  number   `group:"Control datagram" default:"17185" placeholder:"PORT" help:"Its UDP port (default ${default}); 0 turns it off."`
	Allow        []subnet `group:"Control datagram" placeholder:"CIDR" help:"Who may send it, and where data may go (default: the interface's subnets, and only to the sender)."`
	Source       string   `group:"Control datagram" placeholder:"FILE" help:"Send this file's bytes from rem_addr_offset, not the counter pattern. Needs --allow."`
	MaxMessage   byteSize `group:"Control datagram" default:"1GiB" placeholder:"SIZE" help:"Split a longer transfer into WRITEs of this size (default ${default})."`
	ReloadPSN    bool     `group:"Control datagram" name:"reload-psn" help:"Begin every start at rem_psn, as the FPGA does."`
	HonorUDPPort bool     `group:"Control datagram" name:"honor-udp-port" help:"Send data to rem_udp_port, not to 4791."`
}

// subnet is a flag in CIDR form, or a single address.
type subnet netip.Prefix

func (s *subnet) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	if host, hostErr := netip.ParseAddr(string(text)); hostErr == nil {
		prefix, err = host.Prefix(host.BitLen())
	}
	if err != nil {
		return fmt.Errorf("%q is not a subnet such as 192.0.2.0/24, or an address", text)
	}
	*s = subnet(prefix)
	return nil
}

func (c *serveCommand) controlConfig() (connmgr.Config, error) {
	config := connmgr.Config{
		Rules:  policy.Rules{HonorUDPPort: c.HonorUDPPort},
		Source: c.Source, MaxMessage: uint64(c.MaxMessage), ReloadPSN: c.ReloadPSN,
	}
	for _, allowed := range c.Allow {
		config.Allow = append(config.Allow, netip.Prefix(allowed))
	}
	if c.ControlPort > 0xFFFF || c.ControlPort == bth.Port {
		return config, fmt.Errorf("--control-port cannot be %d: use 0 to 65535, but not RoCE's own %d", c.ControlPort, bth.Port)
	}
	return config, config.Check()
}

func (c *serveCommand) Run(ctx context.Context) (err error) {
	config, err := c.controlConfig()
	if err != nil {
		return err
	}
	log := newLogger(zap.InfoLevel)
	d, err := c.open(c.MTU, log)
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, d.Close()); err == nil {
			log.Info("stopped", zap.NamedError("cause", context.Cause(ctx)))
		}
	}()

	path := cmp.Or(c.Socket, server.DefaultPath(d.Port().Name))
	calls, err := server.Listen(path)
	if err != nil {
		return fmt.Errorf("%w (--socket names another path)", err)
	}
	defer calls.Close()
	control := connmgr.New(d, config, log)
	defer control.Close()
	if c.ControlPort != 0 {
		if err := control.Listen(uint16(c.ControlPort)); err != nil {
			return err
		}
	}
	server.HandleStatus(calls, version(), d, control)
	handleFaults(calls, d, log)

	if err := c.logReady(log, d, path); err != nil {
		return err
	}
	calls.Serve(ctx)
	return nil
}

func (c *serveCommand) logReady(log *zap.Logger, d *device.Device, socket string) error {
	s, err := d.Status()
	if err != nil {
		return err
	}
	log.Info("ready",
		zap.String("interface", s.Interface), zap.Bool("up", s.Up), zap.Stringers("addresses", s.Addresses),
		zap.String("backend", s.Backend), zap.String("mode", s.Mode), zap.String("reason", s.Reason),
		zap.Int("path_mtu", int(s.MTU)), zap.Uint64("control_port", uint64(c.ControlPort)), zap.String("socket", socket))
	return nil
}
