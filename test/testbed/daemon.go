package testbed

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/ipc/admin"
)

// Daemon is a running roced serve.
type Daemon struct {
	*Process
	Socket string
}

// StartDaemon starts roced serve on the host's interface, and waits until it is ready.
func (h *Host) StartDaemon(arguments ...string) *Daemon {
	h.t.Helper()
	directory, err := os.MkdirTemp("", "roced-") // a test's own has too long a name for a socket
	must(h.t, err)
	h.t.Cleanup(func() { os.RemoveAll(directory) })
	d := &Daemon{Socket: filepath.Join(directory, "s")}
	d.Process = h.StartRoced(append([]string{"serve", "--interface", Interface, "--socket", d.Socket}, arguments...)...)
	d.AwaitOutput("\tready\t")
	return d
}

// Status asks the daemon for its status.
func (d *Daemon) Status() (status api.Status) {
	t := d.host.t
	t.Helper()
	must(t, admin.Call(t.Context(), d.Socket, api.StatusCall, nil, &status))
	return status
}

// AwaitTransfer waits until the transfer with an ID has ended.
func (d *Daemon) AwaitTransfer(id uint64) (ended connmgr.Transfer) {
	d.host.t.Helper()
	d.Await("the end of a transfer", func() bool {
		for _, transfer := range d.Status().Control.Transfers {
			if transfer.ID == id && transfer.Outcome != connmgr.Running {
				ended = transfer
			}
		}
		return ended.ID != 0
	})
	return ended
}

// Command runs a roced command that must succeed against the daemon, and returns its standard output.
func (d *Daemon) Command(arguments ...string) string {
	d.host.t.Helper()
	return d.host.Run(Roced(d.host.t), append(arguments, "--socket", d.Socket)...)
}

// SendControl sends one payload from the host to a control port.
func (h *Host) SendControl(to netip.Addr, payload []byte) {
	h.t.Helper()
	must(h.t, h.Do(func() error {
		conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, datagram.Port)))
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write(payload)
		return err
	}))
}
