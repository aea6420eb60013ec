package connmgr

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

const socketBuffer = 1 << 20

// socket is the control port in one IP version. Replies leave from another.
type socket struct {
	conn     *net.UDPConn
	port     uint16
	overflow atomic.Uint32 // what the kernel has dropped for want of room
}

// Port is a bound control port, for Manager.Serve.
type Port []*socket

// Close frees the port.
func (p Port) Close() {
	for _, s := range p {
		s.conn.Close()
	}
}

// Bind takes a UDP port of an interface in the calling thread's namespace, or none for zero.
func Bind(iface string, port uint16) (Port, error) {
	if port == 0 {
		return nil, nil
	}
	ipv4, err := openSocket("udp4", iface, port, unix.IPPROTO_IP, unix.IP_PKTINFO)
	if err != nil {
		return nil, err
	}
	ipv6, err := openSocket("udp6", iface, port, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return Port{ipv4}, nil
	} else if err != nil {
		ipv4.conn.Close()
		return nil, err
	}
	return Port{ipv4, ipv6}, nil
}

func openSocket(network, iface string, port uint16, level, wantDestination int) (*socket, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		closed := raw.Control(func(fd uintptr) {
			err = errors.Join(
				unix.BindToDevice(int(fd), iface),
				unix.SetsockoptInt(int(fd), level, wantDestination, 1),
				unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RXQ_OVFL, 1),
				unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, socketBuffer),
			)
		})
		return errors.Join(closed, err)
	}}
	conn, err := config.ListenPacket(context.Background(), network, fmt.Sprintf(":%d", port))
	if err != nil {
		return nil, fmt.Errorf("take control datagrams on %s: %w (--control-port names another port, and 0 none)", iface, err)
	}
	return &socket{conn: conn.(*net.UDPConn), port: port}, nil
}

// serve returns once the socket is closed.
func (s *socket) serve(deliver func(from netip.AddrPort, to netip.Addr, payload []byte)) {
	payload, ancillary := make([]byte, 1<<16), make([]byte, 128)
	for {
		n, m, _, from, err := s.conn.ReadMsgUDPAddrPort(payload, ancillary)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err == nil {
			deliver(netip.AddrPortFrom(from.Addr().Unmap().WithZone(""), from.Port()), s.readAncillary(ancillary[:m]), payload[:n])
		}
	}
}

// readAncillary notes the kernel's count of drops, and returns the address in the IP header.
func (s *socket) readAncillary(b []byte) (to netip.Addr) {
	for len(b) >= unix.SizeofCmsghdr {
		header, data, rest, err := unix.ParseOneSocketControlMessage(b)
		b = rest
		if err != nil {
			break
		}
		switch [2]int32{header.Level, header.Type} {
		case [2]int32{unix.IPPROTO_IP, unix.IP_PKTINFO}:
			to = netip.AddrFrom4([4]byte(data[8:])) // ipi_addr
		case [2]int32{unix.IPPROTO_IPV6, unix.IPV6_PKTINFO}:
			to = netip.AddrFrom16([16]byte(data))
		case [2]int32{unix.SOL_SOCKET, unix.SO_RXQ_OVFL}:
			s.overflow.Store(binary.NativeEndian.Uint32(data))
		}
	}
	return to
}
