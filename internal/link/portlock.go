package link

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link/mode"
)

// ErrPortTaken says that something else serves RoCE on the interface.
var ErrPortTaken = errors.New("UDP port 4791 is in use: stop the other roced, or remove Soft-RoCE's device (`rdma link delete`) and module")

// portLock holds RoCE's UDP port on one interface, with sockets that deliver no data. That keeps out a
// second RoCE stack, and keeps the kernel from answering our packets with ICMP errors.
type portLock struct {
	index      int
	ipv4, ipv6 int // ipv6 is -1 if the kernel has none; the udp backend has one socket for both
	groups     map[netip.Addr]bool
	dropped    uint32 // by its sockets, when missed last looked
}

func lockPort(index int) (*portLock, error) {
	ipv4, err := bindPort(index, unix.AF_INET, &unix.SockaddrInet4{Port: bth.Port})
	if err != nil {
		return nil, err
	}
	ipv6, err := bindPort(index, unix.AF_INET6, &unix.SockaddrInet6{Port: bth.Port})
	if err != nil && !errors.Is(err, unix.EAFNOSUPPORT) {
		unix.Close(ipv4)
		return nil, err
	}
	return &portLock{index: index, ipv4: ipv4, ipv6: ipv6, groups: map[netip.Addr]bool{}}, nil
}

func (p *portLock) sockets() []int {
	if p.ipv6 < 0 || p.ipv6 == p.ipv4 {
		return []int{p.ipv4}
	}
	return []int{p.ipv4, p.ipv6}
}

// dropAll suits the packet backend, which has its own copy of whatever comes here.
func (p *portLock) dropAll(kernel mode.Kernel) (err error) {
	for _, fd := range p.sockets() {
		err = errors.Join(err, attachFilter(fd, []bpf.Instruction{reject}))
		if kernel.MergesSafely() {
			// Otherwise the kernel cuts up each train only to drop the pieces.
			err = errors.Join(err, unix.SetsockoptInt(fd, unix.IPPROTO_UDP, unix.UDP_GRO, 1))
		}
	}
	p.missed(nil) // what was kept before would be taken for trains
	return err
}

func bindPort(index, family int, address unix.Sockaddr) (int, error) {
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open a UDP socket: %w", err)
	}
	err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, index), attachFilter(fd, []bpf.Instruction{reject}))
	if err == nil && family == unix.AF_INET6 {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 1)
	}
	if err == nil {
		err = unix.Bind(fd, address)
	}
	if err == nil {
		return fd, nil
	}
	unix.Close(fd)
	return -1, bindFailure(err)
}

func bindFailure(err error) error {
	if errors.Is(err, unix.EADDRINUSE) {
		return ErrPortTaken
	}
	return fmt.Errorf("bind UDP port %d: %w", bth.Port, err)
}

// handOver binds a successor beside the lock's sockets. Closing those first would not free the port while a child
// process, forked by another thread, has yet to exec.
func (p *portLock) handOver(successor int, address unix.Sockaddr) (err error) {
	for _, fd := range append(p.sockets(), successor) {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	}
	if err = errors.Join(err, unix.Bind(successor, address), unix.SetsockoptInt(successor, unix.SOL_SOCKET, unix.SO_REUSEADDR, 0)); err != nil {
		return bindFailure(err)
	}
	return nil
}

// join makes the multicast addresses in the list the groups that we are in. The kernel then opens the
// NIC's filter and tells the switches.
func (p *portLock) join(addresses []netip.Addr) error {
	wanted := map[netip.Addr]bool{}
	for _, address := range addresses {
		if address.IsMulticast() {
			wanted[address.Unmap().WithZone("")] = true
		}
	}
	for group := range p.groups {
		if !wanted[group] {
			// Leaving fails only if the interface has gone, and the membership with it.
			_ = p.setMembership(group, unix.IP_DROP_MEMBERSHIP, unix.IPV6_LEAVE_GROUP)
			delete(p.groups, group)
		}
	}
	var failures failureList
	for group := range wanted {
		if p.groups[group] {
			continue
		}
		switch err := p.setMembership(group, unix.IP_ADD_MEMBERSHIP, unix.IPV6_JOIN_GROUP); {
		case err == nil:
			p.groups[group] = true
		case errors.Is(err, unix.ENOBUFS), errors.Is(err, unix.ENOMEM):
			return fmt.Errorf("join %s: %w (raise net.ipv4.igmp_max_memberships and net.core.optmem_max)", group, err)
		default:
			failures = append(failures, fmt.Errorf("join %s: %w", group, err))
		}
	}
	if failures != nil {
		return failures
	}
	return nil
}

func (p *portLock) setMembership(group netip.Addr, ipv4Option, ipv6Option int) error {
	switch {
	case group.Is4():
		return unix.SetsockoptIPMreqn(p.ipv4, unix.IPPROTO_IP, ipv4Option, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(p.index)})
	case p.ipv6 < 0:
		return unix.EAFNOSUPPORT
	}
	return unix.SetsockoptIPv6Mreq(p.ipv6, unix.IPPROTO_IPV6, ipv6Option, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(p.index)})
}

func (p *portLock) close() {
	for _, fd := range p.sockets() {
		unix.Close(fd)
	}
}
