package main

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/alecthomas/kong"

	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/tool/decode"
	"github.com/roced/roced/internal/tool/demo"
	"github.com/roced/roced/internal/tool/devargs"
	"github.com/roced/roced/internal/tool/doctor"
	"github.com/roced/roced/internal/tool/manual"
	"github.com/roced/roced/internal/tool/record"
	"github.com/roced/roced/internal/tool/status"
	"github.com/roced/roced/internal/tool/top"
)

type statusCommand struct {
	devargs.SocketFlag
	JSON bool `help:"Print one JSON object."`
}

func (c *statusCommand) Run(ctx context.Context) error {
	return status.Print(ctx, c.Socket, c.JSON)
}

type topCommand struct {
	devargs.SocketFlag
	Interval time.Duration `short:"i" default:"1s" help:"Time between screens."`
	Count    uint          `short:"n" placeholder:"N" help:"Stop after this many screens (default: at Ctrl-C)."`
}

func (c *topCommand) Run(ctx context.Context) error {
	return top.Run(ctx, c.Socket, c.Interval, c.Count)
}

type captureCommand struct {
	devargs.SocketFlag
	Write   string `short:"w" required:"" placeholder:"FILE" help:"The pcapng file to write, or - for standard output."`
	Count   uint64 `short:"c" placeholder:"N" help:"Stop after this many frames (default: at Ctrl-C)."`
	Snaplen uint16 `short:"s" placeholder:"BYTES" help:"Keep only this much of each frame; 128 holds the headers (default: all)."`
}

func (c *captureCommand) Run(ctx context.Context) error {
	return record.Run(ctx, c.Socket, c.Write, c.Count, int(c.Snaplen))
}

type doctorCommand struct {
	Interface string     `arg:"" help:"The interface."`
	Peer      netip.Addr `arg:"" optional:"" help:"An IP address whose route and neighbour to check."`
	Socket    string     `placeholder:"PATH" help:"The socket of the interface's daemon, if that is not the default."`
	JSON      bool       `help:"Print the findings as a JSON array."`
}

func (c *doctorCommand) Run(ctx context.Context) error {
	return doctor.Run(ctx, c.Interface, c.Peer, cmp.Or(c.Socket, admin.DefaultPath(c.Interface)), c.JSON)
}

type demoCommand struct {
	Size config.ByteSize `default:"1GiB" help:"Bytes to move."`

	InUserNamespace bool `hidden:""`
}

func (c *demoCommand) Run(ctx context.Context) error {
	return demo.Run(ctx, uint64(c.Size), c.InUserNamespace)
}

type decodeCommand struct {
	File        string        `arg:"" help:"A pcap or pcapng file, gzipped or not, or - for standard input."`
	JSON        bool          `help:"Print one JSON object a line."`
	Summary     bool          `help:"Explain the capture flow by flow: rate, gaps, retransmissions, NAKs and bad ICRCs."`
	ControlPort config.Number `default:"17185" help:"The UDP port of control datagrams; 0 for none."`
}

func (c *decodeCommand) Run(ctx context.Context) error {
	if c.ControlPort > 0xFFFF {
		return fmt.Errorf("--control-port %d is not between 0 and 65535", c.ControlPort)
	}
	return decode.File(ctx, c.File, c.Summary, decode.Options{JSON: c.JSON, ControlPort: uint16(c.ControlPort)})
}

type manualCommand struct{}

func (manualCommand) Run(commandLine *kong.Context) error { return manual.Print(commandLine.Model) }
