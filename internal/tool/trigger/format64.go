package trigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/tool/starter"
)

const defaultReplyTimeout = 2 * time.Second

// flags64 are those that only the 64-byte format has.
type flags64 struct {
	Request    *string        `enum:"open,close,rts,info" placeholder:"open|close|rts|info" help:"Open a QP, or close --rem-qpn. The FPGA ignores info, and rts spoils its later opens."`
	LocIP      *netip.Addr    `name:"loc-ip" placeholder:"IPV4" help:"Where the reply and the data go (default: this host's address towards HOST)."`
	ListenPort *config.Number `placeholder:"PORT" help:"Where the reply goes (default: any free port)."`
	Opcode     *string        `enum:"write,send" placeholder:"write|send" help:"The messages' operation (default write)."`
	Count      *config.Number `placeholder:"N" help:"How many messages of --length (default 1)."`
	Gap        *config.Number `placeholder:"CYCLES" help:"HOST's clock cycles before each message (default 0)."`
	Timeout    *time.Duration `placeholder:"TIME" help:"How long to wait for the reply (default 2s)."`
}

var requests = map[string]datagram.Request{
	"open": datagram.RequestOpen, "close": datagram.RequestClose, "rts": datagram.RequestRTS, "info": datagram.RequestInfo,
}

func (c *Command) datagram64() (d datagram.Datagram64, err error) {
	if c.Offset != nil || c.RemUDPPort != nil || c.RemIP != nil {
		return d, errors.New("--offset, --rem-udp-port and --rem-ip belong to --format 44: here the open gives the address, and --loc-ip the receiver")
	}
	if c.Request != nil {
		d.QPValid, d.Request = true, requests[*c.Request]
	}
	d.TransferValid, d.Start = c.Start || c.Immediate || c.Length != nil || c.Opcode != nil || cmp.Or(c.Count, c.Gap) != nil, c.Start
	switch {
	case !d.QPValid && !d.TransferValid:
		return d, errors.New("nothing to send: give --request open, --request close, or --start")
	case !d.QPValid && cmp.Or(c.LocQPN, c.LocPSN, c.RKey, c.RemBaseAddr) != nil:
		return d, errors.New("a start takes no --loc-qpn, --loc-psn, --r-key or --addr: give them with --request open, which prints the --rem-qpn to start")
	case d.Request == datagram.RequestOpen && c.RemPSN != nil:
		return d, errors.New("an open takes no --rem-psn: with --format 64, loc is this host, and the first PSN is --loc-psn")
	case c.Timeout != nil && *c.Timeout <= 0:
		return d, fmt.Errorf("--timeout is %v: give a time such as 2s", *c.Timeout)
	}
	var fields datagramFields
	qpn := func(flag string, value *config.Number, needed bool) bth.QPN {
		if needed {
			return bth.QPN(fields.required(flag, value, 24))
		}
		return bth.QPN(fields.optional(flag, value, 24, 0))
	}
	d.Local = datagram.Endpoint{
		QPN:      qpn("--loc-qpn", c.LocQPN, d.Request == datagram.RequestOpen),
		PSN:      bth.PSN(fields.optional("--loc-psn", c.LocPSN, 24, 0)),
		RKey:     uint32(fields.optional("--r-key", c.RKey, 32, 0)),
		BaseAddr: fields.optional("--addr", c.RemBaseAddr, 64, 0),
		IP:       fields.ipv4("--loc-ip", c.LocIP),
	}
	d.Remote = datagram.Endpoint{
		QPN: qpn("--rem-qpn", c.RemQPN, d.TransferValid || d.Request == datagram.RequestClose || d.Request == datagram.RequestRTS),
		PSN: bth.PSN(fields.optional("--rem-psn", c.RemPSN, 24, 0)),
	}
	d.ListenPort = uint16(fields.optional("--listen-port", c.ListenPort, 16, 0))
	if d.TransferValid {
		d.Messages = datagram.Messages{
			WithImmediate: c.Immediate,
			Write:         c.Opcode == nil || *c.Opcode == "write",
			Length:        uint32(fields.required("--length", (*config.Number)(c.Length), 32)),
			Count:         uint32(fields.optional("--count", c.Count, 32, 1)),
			Gap:           uint32(fields.optional("--gap", c.Gap, 32, 0)),
		}
	}
	if len(fields.missing) > 0 {
		err = fmt.Errorf("missing %s: with --format 64, loc is this host and rem is HOST", strings.Join(fields.missing, ", "))
	}
	return d, errors.Join(err, errors.Join(fields.problems...))
}

func (c *Command) run64(ctx context.Context, out, warnings io.Writer) error {
	d, err := c.datagram64()
	if err != nil {
		return err
	}
	if whole := d.Messages.Whole(); whole != d.Messages {
		fmt.Fprintf(warnings, "roced: warning: HOST sends whole 32-bit words, so --length %d acts as %d\n", d.Messages.Length, whole.Length)
	}
	route, err := c.dial(ctx)
	if err != nil {
		return err
	}
	route.Close()
	ours, host := route.LocalAddr().(*net.UDPAddr), route.RemoteAddr().(*net.UDPAddr)
	// Not connected, since the reply comes from another port.
	conn, err := net.ListenUDP("udp", &net.UDPAddr{Port: int(d.ListenPort)})
	if err != nil {
		return fmt.Errorf("%w (--listen-port names another port)", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	d.ListenPort = uint16(conn.LocalAddr().(*net.UDPAddr).Port)
	if host.IP.To4() != nil {
		d.Remote.IP = [4]byte(host.IP.To4())
		if c.LocIP == nil {
			d.Local.IP = [4]byte(ours.IP.To4())
		}
	}
	if _, err := conn.WriteToUDP(d.Append(nil), host); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(out, "sent to %s: %v\n", host, d); err != nil || !d.QPValid || d.Request == datagram.RequestInfo {
		return err
	}
	timeout := *cmp.Or(c.Timeout, new(defaultReplyTimeout))
	var reply datagram.Datagram64
	answered, err := starter.AwaitReply(conn, host.AddrPort().Addr(), func() time.Duration { return timeout },
		func(first datagram.Datagram64) bool { reply = first; return true })
	if !answered {
		return cmp.Or(context.Cause(ctx), err, fmt.Errorf("no reply in %v: check that HOST speaks the 64-byte format (roced serve needs --control-format 64), "+
			"that it allows this host, and that --loc-ip is this host's; an FPGA with no free QP may answer another host", timeout))
	}
	return printReply(out, d.Request, reply)
}

func printReply(out io.Writer, request datagram.Request, reply datagram.Datagram64) error {
	if _, err := fmt.Fprintln(out, reply); err != nil {
		return err
	}
	switch {
	case reply.Reply == datagram.ReplyNoQP:
		return errors.New("HOST has no free QP: close one with --request close --rem-qpn N")
	case reply.Reply != datagram.ReplyACK && request == datagram.RequestClose:
		return fmt.Errorf("HOST answered %v: --rem-qpn is not one of its open QPs", reply.Reply)
	case reply.Reply != datagram.ReplyACK:
		return fmt.Errorf("HOST answered %v to %v", reply.Reply, request)
	case request == datagram.RequestOpen:
		_, err := fmt.Fprintf(out, "opened QP %d: connect to it, and start and close it with --rem-qpn %[1]d\n", reply.Local.QPN)
		return err
	}
	return nil
}
