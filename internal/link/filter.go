package link

import (
	"math"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/frame"
)

var reject = bpf.RetConstant{}

func field(offset uint32, size int) bpf.Instruction { return bpf.LoadAbsolute{Off: offset, Size: size} }

// check skips the rejection that follows it if the test holds.
func check(test bpf.JumpTest, value uint32) bpf.Instruction {
	return bpf.JumpIf{Cond: test, Val: value, SkipTrue: 1}
}

// roceFilter accepts whole UDP packets for RoCE's port that are addressed to this station or a group.
// The kernel has taken out the outer VLAN tag before it runs.
func roceFilter() []bpf.Instruction {
	const ip = frame.EthernetSize
	accept := bpf.RetConstant{Val: math.MaxInt32}
	ipv4 := []bpf.Instruction{
		field(ip+frame.IPv4ProtocolAt, 1), check(bpf.JumpEqual, unix.IPPROTO_UDP), reject,
		field(ip+frame.IPv4FragmentAt, 2), check(bpf.JumpBitsNotSet, frame.FragmentMask), reject,
		bpf.LoadMemShift{Off: ip},
		bpf.LoadIndirect{Off: ip + frame.UDPDestinationAt, Size: 2}, check(bpf.JumpEqual, bth.Port), reject,
		accept,
	}
	ipv6 := []bpf.Instruction{
		check(bpf.JumpEqual, unix.ETH_P_IPV6), reject,
		field(ip+frame.IPv6ProtocolAt, 1), check(bpf.JumpEqual, unix.IPPROTO_UDP), reject,
		field(ip+frame.IPv6Size+frame.UDPDestinationAt, 2), check(bpf.JumpEqual, bth.Port), reject,
		accept,
	}
	ethernet := []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtType}, check(bpf.JumpLessOrEqual, unix.PACKET_MULTICAST), reject,
		bpf.LoadExtension{Num: bpf.ExtVLANTagPresent}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: 0, SkipTrue: 3},
		bpf.LoadExtension{Num: bpf.ExtVLANProto}, check(bpf.JumpEqual, unix.ETH_P_8021Q), reject,
		field(frame.EtherTypeAt, 2), bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.ETH_P_IP, SkipFalse: uint8(len(ipv4))},
	}
	return append(append(ethernet, ipv4...), ipv6...)
}

func attachFilter(fd int, program []bpf.Instruction) error {
	raw, err := bpf.Assemble(program)
	if err != nil {
		return err
	}
	filter := (*unix.SockFilter)(unsafe.Pointer(&raw[0])) // both are struct sock_filter
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(raw)), Filter: filter})
}
