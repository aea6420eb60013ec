// Package trigger sends a control datagram.
package trigger

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/roced/roced/internal/datagram"
)

// Send sends the datagram, and says so.
func Send(ctx context.Context, host string, port int, d datagram.Datagram) error {
	if d.Transfer.Offset&datagram.ClearedOffsetBit != 0 {
		fmt.Fprintf(os.Stderr, "roced: warning: the receiver of a control datagram clears bit 48 of --offset, so %#x acts as %#x; add it to --rem-base-addr instead\n",
			d.Transfer.Offset, d.Transfer.Offset&^datagram.ClearedOffsetBit)
	}
	address := net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(port))
	conn, err := new(net.Dialer).DialContext(ctx, "udp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.Write(d.Append(nil)); err != nil {
		return err
	}
	_, err = fmt.Printf("sent %s to %s\n", contents(d), conn.RemoteAddr())
	return err
}

func contents(d datagram.Datagram) string {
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
