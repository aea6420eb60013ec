// Package demo runs the main job between two hosts of its own making: a control datagram starts a WRITE,
// and every byte is checked.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/tool/receive"
)

// ErrUnavailable says that the machine does not allow a way of running the demo. Nothing has been printed.
var ErrUnavailable = errors.New("not available")

const (
	linkMTU = 4200
	buffer  = 64 << 20
	timeout = 10 * time.Second
)

var (
	daemonAddress   = netip.MustParsePrefix("192.0.2.1/24")
	receiverAddress = netip.MustParsePrefix("192.0.2.2/24")
)

// Demo is one run.
type Demo struct {
	// Roced is the path of the program.
	Roced string
	Size  uint32
	Out   io.Writer
}

// transfer asks the daemon for the pattern through the socket that dial opens, and reports on it.
func (d Demo) transfer(ctx context.Context, nic *device.Device, dial func(*receive.Receiver) (io.WriteCloser, error)) error {
	r, err := receive.Open(ctx, nic, receive.Config{
		Sender: daemonAddress.Addr(), Size: d.Size, Verify: pattern.Bits64, Buffer: buffer, StartTimeout: timeout, Timeout: timeout,
	})
	if err != nil {
		return err
	}
	defer r.Close()
	control, err := dial(r)
	if err != nil {
		return err
	}
	defer control.Close()
	fmt.Fprintf(d.Out, "datagram  %v asks %v for an RDMA WRITE of %d bytes\n", receiverAddress.Addr(), daemonAddress.Addr(), d.Size)
	result, err := r.Run(ctx, control, nil)
	if err != nil {
		return err
	}
	status, err := nic.Status()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(d.Out, "backend   %s (%s mode), path MTU %d\nverified  every byte, from %d packets\nrate      %.2f Gbit/s (%v)\n",
		status.Backend, status.Mode, result.MTU, status.Counters.RxPackets, result.Gbps, result.Elapsed.Round(time.Millisecond))
	return err
}
