package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/pattern"
)

const (
	transferSize = 1 << 30
	daemonQPN    = 0x12
)

// daemon is a running roced serve.
type daemon struct {
	*process
	socket string
}

func (d daemon) status() (s api.Status, err error) {
	return s, admin.Call(context.Background(), d.socket, api.StatusCall, nil, &s)
}

func (r *rig) startDaemon(host *netlab.Host, flags []string) (d daemon, err error) {
	directory, err := os.MkdirTemp("", "rig")
	if err != nil {
		return d, err
	}
	d.socket = filepath.Join(directory, "socket")
	if d.process, err = start(host, append(r.roced("serve", "--socket", d.socket), flags...)...); err != nil {
		return d, errors.Join(err, os.Remove(directory))
	}
	if err = await("the daemon", func() bool { _, err := d.status(); return err == nil }); err != nil {
		d.end()
	}
	return d, err
}

func (d daemon) end() {
	d.process.end()
	_ = os.RemoveAll(filepath.Dir(d.socket))
}

// withDaemon runs f with a daemon on one side of a new veth pair.
func withDaemon[T any](r *rig, mtu bth.MTU, side int, flags []string, f func(d daemon, far *netlab.Host) (T, error)) (T, error) {
	return onVeth(mtu, func(hosts [2]*netlab.Host) (none T, _ error) {
		d, err := r.startDaemon(hosts[side], flags)
		if err != nil {
			return none, err
		}
		defer d.end()
		return f(d, hosts[1-side])
	})
}

// triggered times a transfer that a control datagram starts, as the daemon reports it.
func (r *rig) triggered(s setting) measure {
	return measure{fmt.Sprintf("datagram-started 1 GiB WRITE, %v", s), gigabits, func() (float64, error) {
		memory := make([]byte, transferSize)
		for i := 0; i < len(memory); i += os.Getpagesize() {
			memory[i] = 0xFF // a card's regions are resident too
		}
		return withDaemon(r, s.mtu, 0, s.flags(0), func(d daemon, far *netlab.Host) (float64, error) {
			rate, err := r.transferInto(memory, s, d, far)
			if err == nil && pattern.Bits64.FirstMismatch(memory, 0) >= 0 {
				err = errors.New("the region does not hold the pattern")
			}
			return rate, err
		})
	}}
}

func (r *rig) transferInto(memory []byte, s setting, d daemon, far *netlab.Host) (float64, error) {
	receiver, err := r.openIn(far, s.backend, 1)
	if err != nil {
		return 0, err
	}
	defer receiver.Close()
	e, err := newEnd(receiver, registering(memory), 1, 1)
	if err != nil {
		return 0, err
	}
	if err := connect(e.qps[0], addresses[0], daemonQPN, s.mtu); err != nil {
		return 0, err
	}
	trigger := fmt.Sprintf("trigger %v --rem-qpn %d --loc-qpn %d --r-key %d --rem-base-addr %d --start --length %d",
		addresses[0], e.qps[0].Number(), daemonQPN, e.region.Key, e.region.Addr, len(memory))
	if _, err := run(far, append([]string{r.Roced}, strings.Fields(trigger)...)...); err != nil {
		return 0, err
	}
	transfer := connmgr.Transfer{Outcome: connmgr.Running}
	err = await("the transfer", func() bool {
		time.Sleep(100 * time.Millisecond) // asking takes time from one of the two cores
		if status, _ := d.status(); len(status.Control.Transfers) > 0 {
			transfer = status.Control.Transfers[0]
		}
		return transfer.Outcome != connmgr.Running
	})
	if err == nil && transfer.Outcome != connmgr.Complete {
		err = fmt.Errorf("the transfer ended as %s: %s", transfer.Outcome, transfer.Error)
	}
	return transfer.Rate, err
}

func (r *rig) idleDaemon() measure {
	return measure{"an idle daemon, `xdp`", "% of a core", func() (float64, error) {
		return withDaemon(r, 1024, 0, xdp(1024).flags(0), func(d daemon, _ *netlab.Host) (float64, error) {
			time.Sleep(warmUp)
			before, errBefore := d.cpuTime()
			time.Sleep(r.duration())
			after, errAfter := d.cpuTime()
			return 100 * float64(after-before) / float64(r.duration()), errors.Join(errBefore, errAfter)
		})
	}}
}
