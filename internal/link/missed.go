package link

import (
	"errors"
	"math"
	"net/netip"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/frame"
)

// missedBatch bounds one look at a port lock. The rest is dropped, and counted as that.
const missedBatch = 256

// keepMissed suits the xdp backend, which should leave nothing to come here. The lock keeps the headers of
// whatever looks like a frame that the XDP program takes.
func (p *portLock) keepMissed() error {
	const ipHeader = math.MaxUint32 - 0x100000 + 1 // SKF_NET_OFF
	plausible := func(plainHeader ...bpf.Instruction) []bpf.Instruction {
		return append(plainHeader, reject,
			bpf.LoadExtension{Num: bpf.ExtInterfaceIndex}, check(bpf.JumpEqual, uint32(p.index)), reject,
			bpf.LoadExtension{Num: bpf.ExtType}, check(bpf.JumpLessOrEqual, unix.PACKET_MULTICAST), reject,
			bpf.LoadExtension{Num: bpf.ExtLen}, check(bpf.JumpGreaterOrEqual, frame.UDPSize+bth.Size+bth.ICRCSize), reject,
			bpf.RetConstant{Val: frame.UDPSize})
	}
	err := errors.Join(
		unix.SetsockoptInt(p.ipv4, unix.IPPROTO_IP, unix.IP_RECVORIGDSTADDR, 1),
		unix.SetsockoptInt(p.ipv4, unix.IPPROTO_IP, unix.IP_RECVFRAGSIZE, 1),
		attachFilter(p.ipv4, plausible(field(ipHeader, 1), check(bpf.JumpEqual, frame.PlainIPv4))))
	if p.ipv6 < 0 {
		return err
	}
	return errors.Join(err,
		unix.SetsockoptInt(p.ipv6, unix.IPPROTO_IPV6, unix.IPV6_RECVORIGDSTADDR, 1),
		unix.SetsockoptInt(p.ipv6, unix.IPPROTO_IPV6, unix.IPV6_RECVFRAGSIZE, 1),
		attachFilter(p.ipv6, plausible(field(ipHeader+frame.IPv6ProtocolAt, 1), check(bpf.JumpEqual, unix.IPPROTO_UDP))))
}

// missed returns how many packets have come to the lock since the last call, and how many of them the XDP program
// should have taken. Fragments, IP options and others' addresses prove nothing against it.
func (p *portLock) missed(claimed map[netip.Addr]bool) (all, wronglyPassed uint64) {
	var dropped uint32
	for _, fd := range p.sockets() {
		memory := socketMemory(fd)
		dropped += memory[unix.SK_MEMINFO_DROPS]
		if memory[unix.SK_MEMINFO_RMEM_ALLOC] == 0 {
			continue
		}
		for range missedBatch {
			destination, err := readDestination(fd)
			if err != nil {
				break
			}
			all++
			if claimed[destination] {
				wronglyPassed++
			}
		}
	}
	all += uint64(dropped - p.dropped)
	p.dropped = dropped
	return all, wronglyPassed
}

func socketMemory(fd int) (info [unix.SK_MEMINFO_VARS]uint32) {
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_MEMINFO,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0) // cannot fail on an open socket
	return info
}

// readDestination takes one packet. It gives no address for one that came in fragments.
func readDestination(fd int) (destination netip.Addr, err error) {
	var control [128]byte
	_, length, _, _, err := unix.Recvmsg(fd, nil, control[:], unix.MSG_DONTWAIT)
	if err != nil {
		return netip.Addr{}, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:length])
	for i := range messages {
		switch address, _ := unix.ParseOrigDstAddr(&messages[i]); address := address.(type) {
		case *unix.SockaddrInet4:
			destination = netip.AddrFrom4(address.Addr)
		case *unix.SockaddrInet6:
			destination = netip.AddrFrom16(address.Addr)
		default: // the only other message is the size of the fragments
			return netip.Addr{}, nil
		}
	}
	return destination, err
}
