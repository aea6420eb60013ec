package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/datagram"
)

// triggerCommand's pointers tell a flag that was left out from one that is zero.
type triggerCommand struct {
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

	trigger64Flags `group:"Only with --format 64"`
}

func (*triggerCommand) Help() string {
	return `Warning: the default format, 44, hangs a board with today's FPGA design until it is reset. Use --format 64 for that.

One 44-byte datagram carries QP information, a transfer, or both. HOST remembers each until it is replaced, and never replies. Numbers are decimal or 0x hex.

    roced trigger 192.0.2.1 --rem-qpn 0x11 --loc-qpn 0x12 --r-key 0x1234 --rem-base-addr 0x7f0012340000
    roced trigger 192.0.2.1 --start --length 1MiB

With --format 64, loc is this host and rem is HOST. An open or a close prints HOST's reply, and fails unless that is an ACK.

    roced trigger 192.0.2.1 --format 64 --request open --loc-qpn 0x11 --r-key 0x1234 --addr 0x7f0012340000
    roced trigger 192.0.2.1 --format 64 --start --rem-qpn 256 --length 16KiB --count 4
    roced trigger 192.0.2.1 --format 64 --request close --rem-qpn 256`
}

func (c *triggerCommand) Run(ctx context.Context) error {
	if _, _, err := net.SplitHostPort(c.Host); err == nil || c.Host == "" {
		return fmt.Errorf("%q is not a bare name or address; give the port with --port", c.Host)
	}
	if c.Port == 0 || c.Port > 0xFFFF {
		return fmt.Errorf("--port %d is not between 1 and 65535", c.Port)
	}
	if c.Format == "64" {
		return c.run64(ctx)
	}
	d, err := c.datagram()
	if err != nil {
		return err
	}
	if d.Transfer.Offset&datagram.ClearedOffsetBit != 0 {
		fmt.Fprintf(os.Stderr, "roced: warning: the receiver of a control datagram clears bit 48 of --offset, so %#x acts as %#x; add it to --rem-base-addr instead\n",
			d.Transfer.Offset, d.Transfer.Offset&^datagram.ClearedOffsetBit)
	}
	conn, err := c.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write(d.Append(nil)); err != nil {
		return err
	}
	_, err = fmt.Printf("sent %s to %s\n", datagramContents(d), conn.RemoteAddr())
	return err
}

func (c *triggerCommand) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "udp", net.JoinHostPort(strings.Trim(c.Host, "[]"), fmt.Sprint(c.Port)))
}

func datagramContents(d datagram.Datagram) string {
	var parts []string
	if d.QPValid {
		parts = append(parts, "QP information")
	}
	switch {
	case d.Start:
		parts = append(parts, fmt.Sprintf("a start of %d bytes", d.Transfer.Length))
	case d.TransferValid:
		parts = append(parts, "a transfer's values, without --start,")
	}
	return strings.Join(parts, " and ")
}

func (c *triggerCommand) datagram() (d datagram.Datagram, err error) {
	if c.trigger64Flags != (trigger64Flags{}) {
		return d, errors.New("--request, --loc-ip, --listen-port, --opcode, --count, --gap and --timeout need --format 64")
	}
	d.QPValid = cmp.Or(c.RemQPN, c.LocQPN, c.RemPSN, c.LocPSN, c.RKey, c.RemBaseAddr) != nil
	d.TransferValid = c.Start || c.Immediate || cmp.Or(c.Length, c.Offset) != nil || c.RemIP != nil || c.RemUDPPort != nil
	d.Start = c.Start
	if !d.QPValid && !d.TransferValid {
		return d, errors.New("nothing to send: give QP information (--rem-qpn, --loc-qpn, --r-key, --rem-base-addr), a transfer (--start, --length), or both")
	}
	var fields datagramFields
	if d.QPValid {
		d.QP = datagram.QPInfo{
			RemoteQPN: bth.QPN(fields.required("--rem-qpn", c.RemQPN, 24)),
			LocalQPN:  bth.QPN(fields.required("--loc-qpn", c.LocQPN, 24)),
			RemotePSN: bth.PSN(fields.optional("--rem-psn", c.RemPSN, 24, 0)),
			LocalPSN:  bth.PSN(fields.optional("--loc-psn", c.LocPSN, 24, 0)),
			RKey:      uint32(fields.required("--r-key", c.RKey, 32)),
			BaseAddr:  fields.required("--rem-base-addr", c.RemBaseAddr, 64),
		}
	}
	if d.TransferValid {
		d.Transfer = datagram.Transfer{
			WithImmediate: c.Immediate,
			RemoteIP:      fields.ipv4("--rem-ip", c.RemIP),
			Offset:        fields.optional("--offset", (*config.Number)(c.Offset), 64, 0),
			Length:        uint32(fields.required("--length", (*config.Number)(c.Length), 32)),
			UDPPort:       uint16(fields.optional("--rem-udp-port", c.RemUDPPort, 16, bth.Port)),
		}
	}
	if len(fields.missing) > 0 {
		err = fmt.Errorf("missing %s: a datagram replaces a whole group of values", strings.Join(fields.missing, ", "))
	}
	return d, errors.Join(err, errors.Join(fields.problems...))
}

// datagramFields fits flags into fields, and gathers the problems so that one run names them all.
type datagramFields struct {
	missing  []string
	problems []error
}

func (f *datagramFields) required(flag string, value *config.Number, bits int) uint64 {
	if value == nil {
		f.missing = append(f.missing, flag)
	}
	return f.optional(flag, value, bits, 0)
}

func (f *datagramFields) optional(flag string, value *config.Number, bits int, otherwise uint64) uint64 {
	if value == nil {
		return otherwise
	}
	if largest := uint64(1)<<bits - 1; uint64(*value) > largest {
		f.problems = append(f.problems, fmt.Errorf("%s %d does not fit in %d bits: the largest is %d (%#x)", flag, *value, bits, largest, largest))
	}
	return uint64(*value)
}

func (f *datagramFields) ipv4(flag string, value *netip.Addr) [4]byte {
	if value == nil {
		return [4]byte{}
	}
	if !value.Unmap().Is4() {
		f.problems = append(f.problems, fmt.Errorf("%s %s is not IPv4, which is all that the datagram holds; leave it out and roced sends to this host", flag, value))
		return [4]byte{}
	}
	return value.As4()
}
