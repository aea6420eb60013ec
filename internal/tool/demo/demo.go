// Package demo runs the main job between two hosts of its own making: a control datagram starts a WRITE,
// and every byte is checked.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/tool/rate"
	"github.com/roced/roced/internal/tool/receive"
	"github.com/roced/roced/internal/tool/starter"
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
func (d Demo) transfer(ctx context.Context, nic *device.Device, dial func(*receive.Receiver) (*starter.Starter, error)) error {
	r, err := receive.Open(ctx, nic, receive.Config{
		Sender: daemonAddress.Addr(), Size: d.Size, Format: starter.Format44, Verify: pattern.Bits64,
		Buffer: buffer, StartTimeout: timeout, Timeout: timeout,
	})
	if err != nil {
		return err
	}
	defer r.Close()
	control, err := dial(r)
	if err != nil {
		return err
	}
	defer control.Close(ctx)
	if err := r.Connect(ctx, control); err != nil {
		return err
	}
	fmt.Fprintf(d.Out, "datagram  %v asks %v for an RDMA WRITE of %d bytes\n", receiverAddress.Addr(), daemonAddress.Addr(), d.Size)
	result, err := r.Run(ctx, nil)
	if err != nil {
		return err
	}
	status, err := nic.Status()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(d.Out, "backend   %s (%s mode), path MTU %d\nverified  every byte, from %d packets\nrate      %v (%v)\n",
		status.Backend, status.Mode, result.MTU, status.Counters.RxPackets, rate.Gbps(result.Gbps), result.Elapsed.Round(time.Millisecond))
	return err
}

// exitUnavailable tells the parent that a user namespace gave too few rights.
const exitUnavailable = 69

// Run moves size bytes in the best way that the machine allows. A child is the process in the user namespace.
func Run(ctx context.Context, size uint64, child bool) error {
	if size == 0 || size > math.MaxUint32 {
		return fmt.Errorf("--size is %d; it must be from 1 to %d", size, uint32(math.MaxUint32))
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	d := Demo{Roced: self, Size: uint32(size), Out: os.Stdout}
	const veth = "two network namespaces and a veth pair"
	if child {
		err := d.OverVeth(ctx, veth+", in a user namespace (root would allow AF_XDP)")
		if errors.Is(err, ErrUnavailable) {
			fmt.Fprint(os.Stderr, err)
			os.Exit(exitUnavailable)
		}
		return err
	}
	if err := d.OverVeth(ctx, veth); !errors.Is(err, ErrUnavailable) {
		return err
	}
	err = d.inUserNamespace(ctx)
	if !errors.Is(err, ErrUnavailable) {
		return err
	}
	return d.InMemory(ctx, fmt.Sprintf("a memory link within one process, since namespaces are %v", err))
}

// inUserNamespace runs the demo again as a new process, since one with threads cannot enter a user namespace.
func (d Demo) inUserNamespace(ctx context.Context) error {
	child := exec.CommandContext(ctx, d.Roced, "demo", "--in-user-namespace", "--size", strconv.FormatUint(uint64(d.Size), 10))
	var complaint strings.Builder
	child.Stdout, child.Stderr = os.Stdout, &complaint
	child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	switch err := child.Run(); {
	case err == nil || ctx.Err() != nil:
		return context.Cause(ctx)
	case child.ProcessState == nil:
		return fmt.Errorf("%w: make a user namespace: %w", ErrUnavailable, errors.Unwrap(err))
	case child.ProcessState.ExitCode() == exitUnavailable:
		return fmt.Errorf("%w%s", ErrUnavailable, strings.TrimPrefix(complaint.String(), ErrUnavailable.Error()))
	default:
		return fmt.Errorf("in the user namespace (%w): %s", err, strings.TrimSpace(complaint.String()))
	}
}
