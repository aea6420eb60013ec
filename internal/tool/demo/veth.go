package demo

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/tool/receive"
	"github.com/roced/roced/internal/tool/starter"
)

const interfaceName = "demo"

// OverVeth runs the daemon and a receiver in two new network namespaces. It prints where first.
func (d Demo) OverVeth(ctx context.Context, where string) error {
	var ends [2]netlab.End
	for i, address := range []fmt.Stringer{daemonAddress, receiverAddress} {
		host, err := netlab.NewHost()
		if err != nil {
			return fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
		defer host.Close()
		ends[i] = netlab.End{Host: host, Name: interfaceName, Addresses: []string{address.String()}}
	}
	if err := netlab.Connect(ends[0], ends[1], netlab.Wire{MTU: linkMTU}); err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	var nic *device.Device
	var backend string
	if err := ends[1].Host.Do(func() (err error) {
		// AF_XDP is what a real NIC gets, though auto passes it over on veth. Without the right to it, auto chooses.
		for _, backend = range []string{"xdp", "auto"} {
			nic, err = device.Open(device.Config{Interface: interfaceName, Backend: backend})
			if err == nil {
				break
			}
		}
		return err
	}); err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	defer nic.Close()
	fmt.Fprintf(d.Out, "network   %s\n", where)

	stop, err := d.startDaemon(ends[0].Host, backend)
	if err != nil {
		return err
	}
	err = d.transfer(ctx, nic, func(r *receive.Receiver) (conn *starter.Starter, err error) {
		err = ends[1].Host.Do(func() (err error) { conn, err = r.Dial(ctx, datagram.Port); return err })
		return conn, err
	})
	if log := stop(); err != nil {
		return fmt.Errorf("%w\nthe daemon's log:\n%s", err, log)
	}
	return nil
}

// startDaemon returns once roced serve is ready. stop ends it, and returns its log.
func (d Demo) startDaemon(host *netlab.Host, backend string) (stop func() string, err error) {
	directory, err := os.MkdirTemp("", "roced-demo-")
	if err != nil {
		return nil, err
	}
	daemon := exec.Command(d.Roced, "serve", "--interface", interfaceName, "--backend", backend, "--socket", filepath.Join(directory, "s"))
	pipe, err := daemon.StderrPipe()
	if err == nil {
		err = host.Start(daemon)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(directory))
	}
	var log strings.Builder
	lines := bufio.NewReader(io.TeeReader(pipe, &log))
	stop = func() string {
		_ = daemon.Process.Signal(syscall.SIGTERM) // it may have ended; its log then says why
		_, _ = io.Copy(io.Discard, lines)
		_ = errors.Join(daemon.Wait(), os.RemoveAll(directory))
		return log.String()
	}
	for {
		if line, err := lines.ReadString('\n'); err != nil {
			return nil, fmt.Errorf("the daemon did not start:\n%s", stop())
		} else if strings.Contains(line, "\tready\t") {
			return stop, nil
		}
	}
}
