package link

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/afxdp"
)

// Config says which link to open.
type Config struct {
	// Interface is the name of an Ethernet interface.
	Interface string
	// Backend is "xdp", "packet", or "auto" or empty for the best that works.
	Backend string
	// BusyPoll has Receive on xdp run the driver's receive work, in place of its interrupts.
	BusyPoll bool
}

// choice is a backend in one of its modes.
type choice struct {
	backend string
	mode    afxdp.Mode
}

// ranking is in order of the rate at which single packets are received, since a card sends no trains.
// BenchmarkRate measures all but the first.
var ranking = []choice{{"xdp", afxdp.ZeroCopy}, {"xdp", afxdp.Copy}, {"packet", "raw"}, {"xdp", afxdp.Generic}}

// Open opens an interface in the calling thread's network namespace; the link then works from any thread.
// If RoCE's port is taken on the interface, the error wraps ErrPortTaken. The link outlasts changes of
// state and MTU, but not the removal of the interface, after which it refuses every frame.
func Open(config Config) (Link, error) {
	var choices []choice
	for _, c := range ranking {
		if config.Backend == "" || config.Backend == "auto" || config.Backend == c.backend {
			choices = append(choices, c)
		}
	}
	if choices == nil {
		return nil, fmt.Errorf("unknown backend %q: use auto, xdp or packet", config.Backend)
	}
	l, err := openFirst(config, choices)
	if err != nil {
		return nil, fmt.Errorf("open interface %q: %w", config.Interface, err)
	}
	return l, nil
}

func openFirst(config Config, choices []choice) (Link, error) {
	wire, err := findInterface(config.Interface)
	if err != nil {
		return nil, err
	}
	base, err := openBase(wire)
	if err != nil {
		return nil, err
	}
	var failures failureList
	var xdpRuledOut bool
	for _, c := range choices {
		if c.backend == "xdp" && xdpRuledOut {
			continue
		}
		base.info = Info{Backend: c.backend, Mode: string(c.mode), Reason: reason(choices, failures), Queues: wire.queues}
		var l Link
		if c.backend == "xdp" {
			l, err = openXDP(base, wire, c.mode, config.BusyPoll)
		} else {
			l, err = openPacket(base, wire, packetReceiveBuffer)
		}
		if err == nil {
			return l, nil
		}
		label := c.backend + " " + string(c.mode)
		if c.backend == "xdp" && failsEveryMode(err) {
			label, xdpRuledOut = c.backend, true
		}
		failures = append(failures, fmt.Errorf("%s: %w", label, err))
	}
	base.close()
	return nil, failures
}

func failsEveryMode(err error) bool {
	return errors.Is(err, unix.EPERM) || errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.EAFNOSUPPORT)
}

func reason(choices []choice, failures failureList) string {
	switch {
	case len(choices) == 1:
		return "it was asked for"
	case failures == nil:
		return "it receives single packets fastest"
	}
	return "it receives single packets fastest of those that work; " + failures.Error()
}

// failureList joins errors on one line.
type failureList []error

func (f failureList) Error() string {
	return strings.ReplaceAll(errors.Join(f...).Error(), "\n", "; ")
}

func (f failureList) Unwrap() []error { return f }

// netInterface is what the backends need to know of an interface.
type netInterface struct {
	name               string
	index, mtu, queues int
}

func findInterface(name string) (netInterface, error) {
	found, err := netlink.LinkByName(name)
	if errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ERANGE) || name == "" {
		return netInterface{}, fmt.Errorf("%w (`ip link` lists the interfaces)", unix.ENODEV)
	} else if err != nil {
		return netInterface{}, err
	}
	attrs := found.Attrs()
	if attrs.EncapType != "ether" && attrs.EncapType != "loopback" {
		return netInterface{}, fmt.Errorf("its link type is %q, and RoCE needs Ethernet", attrs.EncapType)
	}
	wire := netInterface{name: attrs.Name, index: attrs.Index, mtu: attrs.MTU, queues: max(attrs.NumRxQueues, 1)}
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return netInterface{}, err
	}
	defer tool.Close()
	// Netlink counts the queues that exist. A driver that can use fewer says so here.
	if channels, err := tool.GetChannels(wire.name); err == nil {
		wire.queues = max(int(channels.RxCount+channels.CombinedCount), 1)
	}
	return wire, nil
}

// base is what the links on an interface have in common.
type base struct {
	info   Info
	lock   *portLock
	poller *poller
	closed bool
}

func openBase(wire netInterface) (*base, error) {
	lock, err := lockPort(wire)
	if err != nil {
		return nil, err
	}
	poller, err := newPoller()
	if err != nil {
		lock.close()
		return nil, err
	}
	return &base{lock: lock, poller: poller}, nil
}

func (b *base) Info() Info { return b.info }

func (b *base) Wake() { b.poller.wake() }

func (b *base) Claim(addresses []netip.Addr) error {
	if b.closed {
		return errClosed
	}
	return b.lock.join(addresses)
}

var errClosed = errors.New("the link is closed")

// close goes after the backend's own, so that the port stays locked until the interface is free.
func (b *base) close() {
	b.closed = true
	b.poller.close()
	b.lock.close()
}
