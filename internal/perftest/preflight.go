package perftest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/route"
)

// CheckHost finds, without a device, what would stop Run before it meets its peer: an address that the
// interface lacks, a name that does not resolve, or a server's port that is taken.
func (o Options) CheckHost(ctx context.Context, port route.Port) error {
	if err := o.checkAddress(port); err != nil {
		return err
	}
	if o.client() {
		_, err := net.DefaultResolver.LookupHost(ctx, strings.Trim(o.Host, "[]"))
		return err
	}
	if o.usesCM() {
		return nil // a new device has every port free
	}
	if err := o.tryPort(port.Name); err != nil {
		return fmt.Errorf("listen on TCP port %d: %w", o.Port, explainListening(err))
	}
	return nil
}

// tryPort binds but does not listen, or a script that waits for the server would start its client too soon.
func (o Options) tryPort(iface string) error {
	family, address := unix.AF_INET, unix.Sockaddr(&unix.SockaddrInet4{Port: int(o.Port)})
	if source := o.Source.Unmap(); source.Is4() {
		address = &unix.SockaddrInet4{Port: int(o.Port), Addr: source.As4()}
	} else if source.Is6() {
		family, address = unix.AF_INET6, &unix.SockaddrInet6{Port: int(o.Port), Addr: source.As16()}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := errors.Join(unix.BindToDevice(fd, iface), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)); err != nil {
		return err
	}
	return unix.Bind(fd, address)
}
