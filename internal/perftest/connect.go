package perftest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/route"
)

// BindToDevice returns the Control function of a socket that uses only one interface.
func BindToDevice(iface string) func(network, address string, raw syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) (err error) {
		closed := raw.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), iface) })
		return errors.Join(closed, err)
	}
}

// meet makes the TCP connection, on the named interface only. A server takes one client.
func meet(ctx context.Context, o Options, interfaceName string, reporter Reporter) (net.Conn, error) {
	bindToDevice := BindToDevice(interfaceName)
	port := strconv.Itoa(int(o.Port))
	if o.client() {
		network, dialer := "tcp", net.Dialer{Timeout: o.TimeScale.Stretch(StepTimeout), Control: bindToDevice}
		if o.HostIPv6 {
			network = "tcp6"
		}
		if o.Source.IsValid() {
			dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(o.Source, 0))
		}
		conn, err := dialer.DialContext(ctx, network, net.JoinHostPort(strings.Trim(o.Host, "[]"), port))
		if errors.Is(err, unix.ECONNREFUSED) {
			err = fmt.Errorf("%w (start the server first; if it has -R or -z, give that here too)", err)
		}
		return conn, err
	}
	address := ":" + port
	if o.Source.IsValid() {
		address = net.JoinHostPort(o.Source.String(), port)
	}
	listener, err := (&net.ListenConfig{Control: bindToDevice}).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, explainListening(err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	reporter.Listening("TCP", listener.Addr().(*net.TCPAddr).AddrPort().Port())
	conn, err := listener.Accept()
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return conn, err
}

func explainListening(err error) error {
	if errors.Is(err, unix.EADDRINUSE) {
		return fmt.Errorf("%w (stop the other server, or give both ends another -p)", err)
	}
	return err
}

// checkAddress refuses, before any peer is kept waiting, an address that the interface lacks.
func (o Options) checkAddress(port route.Port) error {
	isSource := func(p netip.Prefix) bool { return p.Addr() == o.Source.Unmap().WithZone("") }
	if o.Source.IsValid() && !slices.ContainsFunc(port.Addresses, isSource) {
		return fmt.Errorf("%v is not an address of %s: give --bind_source_ip one of %v", o.Source, port.Name, port.Addresses)
	}
	if !o.Address.IsValid() && !o.IPv6 {
		return nil
	}
	_, err := o.localAddress(port, netip.Addr{})
	return err
}

// localAddress picks our RoCE address. tcp is our end of the TCP connection.
func (o Options) localAddress(port route.Port, tcp netip.Addr) (netip.Addr, error) {
	var ours []netip.Addr
	for _, prefix := range port.Addresses {
		ours = append(ours, prefix.Addr())
	}
	wanted := tcp.Unmap().WithZone("")
	if o.Address.IsValid() {
		wanted = o.Address.Unmap().WithZone("")
	} else if o.IPv6 && !wanted.Is6() {
		for _, kind := range []func(netip.Addr) bool{netip.Addr.IsGlobalUnicast, netip.Addr.IsLinkLocalUnicast} {
			if i := slices.IndexFunc(ours, func(a netip.Addr) bool { return a.Is6() && kind(a) }); i >= 0 {
				return ours[i], nil
			}
		}
		return netip.Addr{}, fmt.Errorf("%s has no IPv6 address: add one, or leave out --ipv6", port.Name)
	}
	if !slices.Contains(ours, wanted) {
		return netip.Addr{}, fmt.Errorf("%v is not an address of %s: give --address with one of %v", wanted, port.Name, ours)
	}
	return wanted, nil
}
