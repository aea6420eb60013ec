// Package trigger is roced trigger: it sends one control datagram, as the flags spell it out.
package trigger

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/roced/roced/internal/daemon/config"
)

// Command is the command line. Its pointers tell a flag that was left out from one that is zero.
type Command struct {
	Host   string        `arg:"" help:"Name, IPv4 or IPv6 address of the roced or FPGA that is to send the data."`
	Port   config.Number `default:"17185" help:"Its control port."`
	Format string        `enum:"44,64" default:"44" placeholder:"44|64" help:"The datagram's length (default ${default}). Warning: one 44-byte datagram hangs today's FPGA, which takes 64, until it is reset."`

	RemQPN      *config.Number `name:"rem-qpn" group:"QP information" placeholder:"N" help:"The receiver's QP number; with --format 64, HOST's."`
	LocQPN      *config.Number `name:"loc-qpn" group:"QP information" placeholder:"N" help:"HOST's QP number, which the receiver's ACKs go to; with --format 64, the receiver's."`
	RemPSN      *config.Number `name:"rem-psn" group:"QP information" placeholder:"N" help:"The first PSN, which the receiver expects (default 0)."`
	LocPSN      *config.Number `name:"loc-psn" group:"QP information" placeholder:"N" help:"The receiver's own first PSN; unused by a WRITE. With --format 64, the first PSN of the data (default 0)."`
	RKey        *config.Number `name:"r-key" aliases:"rkey,loc-r-key" group:"QP information" placeholder:"N" help:"The key of the receiver's region."`
	RemBaseAddr *config.Number `name:"rem-base-addr" aliases:"addr,loc-base-addr" group:"QP information" placeholder:"N" help:"The address of the receiver's region."`

	Start      bool             `group:"Transfer" help:"Start the WRITE. Without this, the transfer's values are only latched."`
	Length     *config.ByteSize `aliases:"dma-length" group:"Transfer" placeholder:"SIZE" help:"Bytes to write, such as 1024 or 1GiB; less than 4GiB."`
	Offset     *config.ByteSize `aliases:"rem-addr-offset" group:"Transfer" placeholder:"SIZE" help:"Where in the region to write (default 0)."`
	Immediate  bool             `group:"Transfer" help:"End the WRITE with immediate data 0xDEADBEEF; with --format 64, each message with 0x00BC614E."`
	RemIP      *netip.Addr      `name:"rem-ip" group:"Transfer" placeholder:"IPV4" help:"The receiver's address (default 0.0.0.0, which roced takes for this host)."`
	RemUDPPort *config.Number   `name:"rem-udp-port" group:"Transfer" placeholder:"N" help:"The receiver's UDP port, if HOST honours it (default 4791)."`

	flags64 `group:"Only with --format 64"`
}

// Help is the long text of --help.
func (*Command) Help() string {
	return `Warning: the default format, 44, hangs a board with today's FPGA design until it is reset. Use --format 64 for that.

One 44-byte datagram carries QP information, a transfer, or both. HOST remembers each until it is replaced, and never replies. Numbers are decimal or 0x hex.

    roced trigger 192.0.2.1 --rem-qpn 0x11 --loc-qpn 0x12 --r-key 0x1234 --rem-base-addr 0x7f0012340000
    roced trigger 192.0.2.1 --start --length 1MiB

With --format 64, loc is this host and rem is HOST. An open or a close prints HOST's reply, and fails unless that is an ACK.

    roced trigger 192.0.2.1 --format 64 --request open --loc-qpn 0x11 --r-key 0x1234 --addr 0x7f0012340000
    roced trigger 192.0.2.1 --format 64 --start --rem-qpn 256 --length 16KiB --count 4
    roced trigger 192.0.2.1 --format 64 --request close --rem-qpn 256`
}

// Run performs the command.
func (c *Command) Run(ctx context.Context) error { return c.run(ctx, os.Stdout, os.Stderr) }

func (c *Command) run(ctx context.Context, out, warnings io.Writer) error {
	if _, _, err := net.SplitHostPort(c.Host); err == nil || c.Host == "" {
		return fmt.Errorf("%q is not a bare name or address; give the port with --port", c.Host)
	}
	if c.Port == 0 || c.Port > 0xFFFF {
		return fmt.Errorf("--port %d is not between 1 and 65535", c.Port)
	}
	if c.Format == "64" {
		return c.run64(ctx, out, warnings)
	}
	return c.run44(ctx, out, warnings)
}

func (c *Command) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "udp", net.JoinHostPort(strings.Trim(c.Host, "[]"), fmt.Sprint(c.Port)))
}
