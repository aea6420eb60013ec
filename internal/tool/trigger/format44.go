package trigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/datagram"
)

func (c *Command) run44(ctx context.Context, out, warnings io.Writer) error {
	d, err := c.datagram44()
	if err != nil {
		return err
	}
	if d.Transfer.Offset&datagram.ClearedOffsetBit != 0 {
		fmt.Fprintf(warnings, "roced: warning: the receiver of a control datagram clears bit 48 of --offset, so %#x acts as %#x; add it to --rem-base-addr instead\n",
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
	_, err = fmt.Fprintf(out, "sent %s to %s\n", datagramContents(d), conn.RemoteAddr())
	return err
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

func (c *Command) datagram44() (d datagram.Datagram, err error) {
	if c.flags64 != (flags64{}) {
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
