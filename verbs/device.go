// Package verbs is RDMA for Go programs, on roced. [Open] uses a running daemon's device, and [Embed] runs one
// in this process; the rest of the API is the same on both.
//
// A program makes a [Domain] and a [CQ], then regions and a [QP] in the domain. It connects the queue pair with
// [QP.Dial] and [Request.Accept], or by hand with [QP.Connect]. It then posts requests, and reads their
// completions.
//
// Posting and polling make no system call while the engine is awake, and allocate nothing. Each send queue,
// receive queue and completion queue takes one goroutine at a time, its Close included. Everything else is safe
// for concurrent use.
package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync/atomic"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// Errors to test for with errors.Is.
var (
	// ErrClosed says that the object or its device is closed, or that the daemon has stopped.
	ErrClosed = rdma.ErrClosed
	// ErrInUse refuses to close an object that another still needs.
	ErrInUse = rdma.ErrInUse
	// ErrQueueFull refuses a request until an earlier one has completed.
	ErrQueueFull = queue.ErrFull
	// ErrNotConnected refuses a request that the queue pair's state does not take yet.
	ErrNotConnected = queue.ErrNotReady
	// ErrNoDaemon is from an Open that finds no daemon by itself.
	ErrNoDaemon = errors.New("no roced daemon has a socket under " + admin.RunDirectory + ": start one, or use Embed")
)

// Device is an open RDMA card.
type Device struct {
	card        rdma.Device
	connections ibcm.Provider
	close       func() error
	closed      atomic.Bool
	ended       <-chan struct{} // closed with the device, or when its daemon has gone
}

// Open uses the daemon at a Unix socket. An empty path is $ROCED_SOCKET, which roced run sets, or else the only
// daemon on the host.
func Open(ctx context.Context, socket string) (*Device, error) {
	socket = cmp.Or(socket, os.Getenv("ROCED_SOCKET"))
	if socket == "" {
		switch paths := admin.Instances(admin.RunDirectory); len(paths) {
		case 0:
			return nil, ErrNoDaemon
		case 1:
			socket = paths[0]
		default:
			return nil, fmt.Errorf("%d roced daemons are running: name one of %q", len(paths), paths)
		}
	}
	session, err := client.Dial(ctx, socket)
	if err != nil {
		return nil, err
	}
	return &Device{card: session, connections: session, close: session.Close, ended: session.Gone()}, nil
}

// Config sets up an embedded device.
type Config struct {
	// Interface is the Ethernet interface, which takes the rights of roced serve. Empty is the memory link: it
	// needs none, answers to 127.0.0.1 and the host's addresses, and reaches only this device's queue pairs.
	Interface string
	// Backend is "xdp", "packet", "udp", or empty for the best that works.
	Backend string
	// MTU caps the path MTU. Zero is the largest that the link carries.
	MTU int
	// CPUs are where the engine may run. Empty is anywhere.
	CPUs []int
}

// Embed runs a device in this process.
func Embed(config Config) (*Device, error) {
	mtu, err := pathMTU(config.MTU)
	if err != nil {
		return nil, err
	}
	open := device.Open
	if config.Interface == "" {
		open = device.OpenLocal
	}
	d, err := open(device.Config{Interface: config.Interface, Backend: config.Backend, MTU: mtu, CPUs: config.CPUs})
	if err != nil {
		return nil, err
	}
	connections, err := ibcm.New(d.Management())
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	ended := make(chan struct{})
	return &Device{card: d, connections: connections, ended: ended, close: func() error {
		defer close(ended)
		connections.Close()
		return d.Close()
	}}, nil
}

func pathMTU(size int) (bth.MTU, error) {
	if mtu := bth.MTU(size); size == 0 || int(mtu) == size && mtu.Valid() {
		return mtu, nil
	}
	return 0, fmt.Errorf("%d is no path MTU: use 256, 512, 1024, 2048 or 4096", size)
}

// Interface returns the name of the device's network interface.
func (d *Device) Interface() string { return d.card.Port().Name }

// Addresses returns the addresses that the device answers to now. They are its GIDs.
func (d *Device) Addresses() (addresses []netip.Addr) {
	for _, prefix := range d.card.Port().Addresses {
		addresses = append(addresses, prefix.Addr())
	}
	return addresses
}

// MTU returns the largest path MTU that a queue pair may use now.
func (d *Device) MTU() int { return int(d.card.MTU()) }

// Close ends everything that was made on the device. Memory from [Domain.Alloc] stays mapped until its region
// is closed.
func (d *Device) Close() error {
	if d.closed.Swap(true) {
		return ErrClosed
	}
	return d.close()
}
