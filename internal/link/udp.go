package link

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/link/mode"
)

// udpBackend is one ordinary socket for both IP versions. The kernel writes and strips the headers, so the sender
// turns a frame's into control messages, and the receiver makes them up again from those.
type udpBackend struct {
	udpSender
	udpReceiver
}

// openUDP trades the link's port lock for a socket that is both the lock and the wire.
func (l *interfaceLink) openUDP(receiveBuffer int) (*udpBackend, error) {
	former := l.locks.own
	defer former.close()
	lock := &portLock{index: l.iface.Index, ipv4: -1, ipv6: -1, groups: map[netip.Addr]bool{}}
	l.locks.own = lock

	const kind = unix.SOCK_DGRAM | unix.SOCK_CLOEXEC
	var address unix.Sockaddr = &unix.SockaddrInet6{Port: bth.Port}
	fd, err := unix.Socket(unix.AF_INET6, kind, 0)
	dualStack := !errors.Is(err, unix.EAFNOSUPPORT)
	if !dualStack {
		address = &unix.SockaddrInet4{Port: bth.Port}
		fd, err = unix.Socket(unix.AF_INET, kind, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("open a UDP socket: %w", err)
	}
	lock.ipv4 = fd
	if dualStack {
		lock.ipv6 = fd
	}
	err = errors.Join(setUDPOptions(fd, l.iface, dualStack),
		growBuffer(fd, unix.SO_RCVBUFFORCE, unix.SO_RCVBUF, receiveBuffer),
		growBuffer(fd, unix.SO_SNDBUFFORCE, unix.SO_SNDBUF, sendBuffer))
	if err != nil {
		return nil, fmt.Errorf("set up a UDP socket: %w", err)
	}
	if err := former.handOver(fd, address); err != nil {
		return nil, err
	}
	b := &udpBackend{}
	b.udpSender.open(fd)
	b.udpReceiver.open(fd)
	return b, nil
}

func setUDPOptions(fd int, iface mode.Interface, dualStack bool) (err error) {
	set := func(level, option, value int) { err = errors.Join(err, unix.SetsockoptInt(fd, level, option, value)) }
	set(unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, iface.Index)
	set(unix.IPPROTO_UDP, unix.UDP_GRO, 1)
	// On a socket that is not connected, this gives DF and IDs that count from zero in each message.
	set(unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
	set(unix.IPPROTO_IP, unix.IP_MULTICAST_LOOP, 0) // the engine serves its own members
	set(unix.IPPROTO_IP, unix.IP_TOS, usualClass)
	set(unix.IPPROTO_IP, unix.IP_TTL, usualHops)
	set(unix.IPPROTO_IP, unix.IP_MULTICAST_TTL, usualHops)
	set(unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
	set(unix.IPPROTO_IP, unix.IP_RECVTOS, 1)
	set(unix.IPPROTO_IP, unix.IP_RECVTTL, 1)
	if dualStack {
		set(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
		set(unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE)
		set(unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG, 1)
		set(unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_LOOP, 0)
		set(unix.IPPROTO_IPV6, unix.IPV6_TCLASS, usualClass)
		set(unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS, usualHops)
		set(unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, usualHops)
		// Unlike its successor, this says nothing about an IPv4 packet, which saves time.
		set(unix.IPPROTO_IPV6, unix.IPV6_2292PKTINFO, 1)
		set(unix.IPPROTO_IPV6, unix.IPV6_RECVHOPLIMIT, 1)
		set(unix.IPPROTO_IPV6, ipv6FlowInfo, 1)
		set(unix.IPPROTO_UDP, unix.UDP_NO_CHECK6_RX, 1) // cards send no checksum
	}
	return err
}

// ipv6FlowInfo is IPV6_FLOWINFO: the traffic class and the flow label.
const ipv6FlowInfo = 11

func (b *udpBackend) describe(info *Info) {
	info.MaxFrame, info.MaxTrain, info.MaxTrainPackets = MaxFrame, maxTrain, min(maxTrainPackets, mostSegments)
	info.Queues, info.KernelHeaders = 1, true
}

func (b *udpBackend) prepareToSleep(watched []unix.PollFd) (_ []unix.PollFd, idle bool) {
	return append(watched, unix.PollFd{Fd: int32(b.receiveFD), Events: unix.POLLIN}), true
}

func (b *udpBackend) drops() drop.Link {
	dropped := socketMemory(b.receiveFD)[unix.SK_MEMINFO_DROPS]
	b.overflow, b.dropped = b.overflow+uint64(dropped-b.dropped), dropped
	return drop.Link{RxOverflow: b.overflow, RxOversize: b.oversize, TxRefused: b.refused.Load()}
}

// close leaves the socket to the port lock.
func (b *udpBackend) close() error { return nil }
