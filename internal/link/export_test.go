package link

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/link/mode"
)

// OpenPacketUnprivileged opens a packet link with the socket buffer that a stock net.core.rmem_max allows.
func OpenPacketUnprivileged(name string) (Link, error) {
	return Open(Config{Interface: name, Backend: "packet", ReceiveBuffer: 212992})
}

// TreatAsVLAN is for a test that does not run in parallel.
func TreatAsVLAN(t *testing.T, kind string) {
	vlanKind = kind
	t.Cleanup(func() { vlanKind = "vlan" })
}

// deviceLink is the packet path of xdp, with no interface around it.
type deviceLink struct {
	packetPath
	device *afxdp.Device
	info   Info
}

// OnDevice makes a link of a device.
func OnDevice(device *afxdp.Device) (Link, error) {
	poller, err := newPoller()
	l := &deviceLink{packetPath{backend: xdpBackend{device}, poller: poller}, device, Info{Backend: "xdp"}}
	l.describe(&l.info)
	return l, err
}

func (l *deviceLink) Claim(addresses []netip.Addr) error { return l.device.Claim(addresses) }

func (l *deviceLink) Drops() drop.Link { return l.drops() }

func (l *deviceLink) Info() Info { return l.info }

func (l *deviceLink) Close() error {
	l.poller.close()
	return l.close()
}

// OpenUDPDuringAFork opens the udp backend while copies of the port lock's sockets are open, as in a child before its exec.
func OpenUDPDuringAFork(t *testing.T, name string) error {
	iface, err := mode.Inspect(name)
	if err != nil {
		return err
	}
	l := &interfaceLink{iface: iface, locks: &portLocks{}}
	if l.locks.own, err = lockPort(iface.Index); err != nil {
		return err
	}
	t.Cleanup(l.locks.close)
	for _, fd := range l.locks.own.sockets() {
		inherited, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(inherited)
	}
	_, err = l.openUDP(packetReceiveBuffer)
	return err
}
