package netlab

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const readyTimeout = 5 * time.Second

// End is one end of a veth pair.
type End struct {
	Host *Host
	// Name is the interface's name.
	Name string
	// Addresses are in CIDR form, such as "192.0.2.1/24". An end with no IPv6 address gets no
	// link-local one either, and so sends nothing unasked.
	Addresses []string
	// MAC is random if nil.
	MAC net.HardwareAddr
}

// Wire is what both ends of a veth pair share.
type Wire struct {
	// MTU is 1500 if zero.
	MTU int
	// Queues is the number of receive and transmit queues, one if zero.
	Queues int
}

// Connect joins two hosts with a veth pair, and returns once both ends can send from every address.
func Connect(a, b End, wire Wire) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr, attrs.MTU = a.Name, a.MAC, cmp.Or(wire.MTU, 1500)
	attrs.NumRxQueues, attrs.NumTxQueues = cmp.Or(wire.Queues, 1), cmp.Or(wire.Queues, 1)
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = b.Name, b.MAC, netlink.NsFd(b.Host.namespace)
	if err := a.Host.netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("make the veth pair %s and %s: %w", a.Name, b.Name, err)
	}
	for _, step := range []func(End) error{End.configure, End.awaitReady} {
		for _, end := range []End{a, b} {
			if err := step(end); err != nil {
				_ = a.Host.netlink.LinkDel(veth) // the first error is the one to report
				return fmt.Errorf("set up %s: %w", end.Name, err)
			}
		}
	}
	return nil
}

// SetFeatures switches an interface's offloads by their ethtool names, such as "tx-udp-segmentation".
func (h *Host) SetFeatures(name string, features map[string]bool) error {
	return h.Do(func() error {
		tool, err := ethtool.NewEthtool()
		if err != nil {
			return err
		}
		defer tool.Close()
		return tool.Change(name, features)
	})
}

func (h *Host) setUp(name string) (netlink.Link, error) {
	link, err := h.netlink.LinkByName(name)
	if err != nil {
		return nil, err
	}
	return link, h.netlink.LinkSetUp(link)
}

// withoutLinkLocal keeps an interface that is still down from getting an IPv6 address of its own accord.
func (h *Host) withoutLinkLocal(name string) {
	// This fails without IPv6 or a writable /proc/sys, and IPv4 works all the same.
	_ = h.Sysctl("ipv6/conf/"+name+"/addr_gen_mode", "1")
}

func (e End) configure() error {
	var addresses []*netlink.Addr
	hasIPv6 := false
	for _, text := range e.Addresses {
		address, err := netlink.ParseAddr(text)
		if err != nil {
			return err
		}
		hasIPv6 = hasIPv6 || address.IP.To4() == nil
		addresses = append(addresses, address)
	}
	if hasIPv6 {
		if err := e.Host.Sysctl("ipv6/conf/"+e.Name+"/accept_dad", "0"); err != nil {
			return err
		}
	} else {
		e.Host.withoutLinkLocal(e.Name)
	}
	link, err := e.Host.setUp(e.Name)
	if err != nil {
		return err
	}
	for _, address := range addresses {
		if err := e.Host.netlink.AddrAdd(link, address); err != nil {
			return fmt.Errorf("add %s: %w", address, err)
		}
	}
	return nil
}

// awaitReady waits for the kernel's background work: until then the interface drops what it is given.
func (e End) awaitReady() error {
	tentative := func(a netlink.Addr) bool { return a.Flags&unix.IFA_F_TENTATIVE != 0 }
	for start := time.Now(); time.Since(start) < readyTimeout; time.Sleep(time.Millisecond) {
		link, err := e.Host.netlink.LinkByName(e.Name)
		if err != nil {
			return err
		}
		// A listing that a change interrupted is an error too, and is tried again.
		addresses, err := e.Host.netlink.AddrList(link, netlink.FAMILY_ALL)
		if err == nil && link.Attrs().OperState == netlink.OperUp && !slices.ContainsFunc(addresses, tentative) {
			return nil
		}
	}
	return fmt.Errorf("not ready after %v", readyTimeout)
}
