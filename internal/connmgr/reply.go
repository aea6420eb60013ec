package connmgr

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/datagram"
)

// sendReply borrows the FPGA's source port, which is an ephemeral one, for one datagram. If a program has it, any will do.
func sendReply(iface string, answer policy.Answer) error {
	err := sendFrom(iface, datagram.ReplyPort, answer)
	if errors.Is(err, unix.EADDRINUSE) {
		return sendFrom(iface, 0, answer)
	}
	return err
}

func sendFrom(iface string, port uint16, answer policy.Answer) error {
	network, from := "udp6", netip.IPv6Unspecified()
	if answer.To.Addr().Is4() {
		network, from = "udp4", netip.IPv4Unspecified()
	}
	if answer.From.IsValid() {
		from = answer.From
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		closed := raw.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), iface) })
		return errors.Join(closed, err)
	}}
	conn, err := config.ListenPacket(context.Background(), network, netip.AddrPortFrom(from, port).String())
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.WriteTo(answer.Datagram.Append(nil), net.UDPAddrFromAddrPort(answer.To))
	return err
}
