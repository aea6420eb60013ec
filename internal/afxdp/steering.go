package afxdp

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/frame"
)

const (
	xdpDrop, xdpPass, xdpRedirect = 1, 2, 4

	// Fields of struct xdp_md.
	contextData, contextDataEnd, contextQueue = 0, 4, 16

	ipv4Headers, ipv6Headers = frame.IPv4Size + frame.UDPSize, frame.IPv6Size + frame.UDPSize

	// The program's stack. The copy of the headers lies so that its IP header is aligned.
	stackAddress, stackTagType, stackTag, stackQueue = -16, -20, -18, -24
	stackCopyArea, stackCopy                         = -96, -94

	// Registers that outlive calls.
	context, inFrameTag, counters = asm.R6, asm.R7, asm.R8
	// Registers for parsing.
	cursor, frameEnd, scratch, etherType = asm.R2, asm.R3, asm.R4, asm.R5

	// tagPrefix is the length of what the program puts before a frame whose tag the NIC stripped: an Ethernet
	// header with that tag and the EtherType for a bridged frame. No such frame from the wire is redirected.
	tagPrefix = taggedHeader
)

// steering describes the XDP program. It redirects whole UDP packets for the port and a claimed address,
// with at most one 802.1Q tag and no IP options, to their queue's socket, and passes everything else.
type steering struct {
	port                         uint16
	addresses, sockets, counters int // maps
	// fragments lets a frame lie in several buffers. Its first may be empty, as on mlx5.
	fragments bool
	// readTag, if set, is called as bpf_xdp_metadata_rx_vlan_tag is.
	readTag asm.Instructions
}

func (s steering) spec() *ebpf.ProgramSpec {
	spec := &ebpf.ProgramSpec{
		Name: "roced", Type: ebpf.XDP, AttachType: ebpf.AttachXDP,
		License:      "Dual MIT/GPL", // only a GPL-compatible program may call a kfunc
		Instructions: s.instructions(),
	}
	if s.fragments {
		spec.Flags = unix.BPF_F_XDP_HAS_FRAGS
	}
	return spec
}

func (s steering) instructions() asm.Instructions {
	short := "pass"
	if s.fragments {
		short = "copy"
	}
	code := slices.Concat(
		asm.Instructions{asm.Mov.Reg(context, asm.R1)},
		loadFrame(),
		s.parse("frame ", func(length int32) asm.Instructions { return need(length, short) }))
	if s.fragments {
		code = slices.Concat(code, copyHeaders(), s.parse("copy ", func(int32) asm.Instructions { return nil }))
	}
	code = append(code, s.findSocket()...)
	if s.readTag != nil {
		code = append(code, s.prefixTag()...)
	}
	return slices.Concat(code,
		label("redirect", count(unsafe.Offsetof(queueCounters{}.redirected))), verdict(xdpRedirect),
		label("unserved", count(unsafe.Offsetof(queueCounters{}.unserved))),
		label("pass", verdict(xdpPass)))
}

// wire returns what a 16-bit load gives for v in network order.
func wire(v uint16) int32 {
	return int32(binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, v)))
}

func label(name string, code asm.Instructions) asm.Instructions {
	code[0] = code[0].WithSymbol(name)
	return code
}

func verdict(action int32) asm.Instructions {
	return asm.Instructions{asm.Mov.Imm(asm.R0, action), asm.Return()}
}

// count needs no atomic instruction: one core at a time receives a queue.
func count(field uintptr) asm.Instructions {
	return asm.Instructions{
		asm.LoadMem(scratch, counters, int16(field), asm.DWord),
		asm.Add.Imm(scratch, 1),
		asm.StoreMem(counters, int16(field), scratch, asm.DWord),
	}
}

func pointAtStack(register asm.Register, offset int32) asm.Instructions {
	return asm.Instructions{asm.Mov.Reg(register, asm.RFP), asm.Add.Imm(register, offset)}
}

// need points the verifier at length bytes from the cursor, or leaves by the label.
func need(length int32, otherwise string) asm.Instructions {
	return asm.Instructions{
		asm.Mov.Reg(scratch, cursor),
		asm.Add.Imm(scratch, length),
		asm.JGT.Reg(scratch, frameEnd, otherwise),
	}
}

// expect passes the frame unless a field has the value.
func expect(offset int16, size asm.Size, value int32) asm.Instructions {
	return asm.Instructions{asm.LoadMem(scratch, cursor, offset, size), asm.JNE.Imm(scratch, value, "pass")}
}

// save copies 32-bit words from the cursor to the stack.
func save(words, from, to int16) (code asm.Instructions) {
	for word := range words {
		code = append(code, asm.LoadMem(scratch, cursor, from+4*word, asm.Word), asm.StoreMem(asm.RFP, to+4*word, scratch, asm.Word))
	}
	return code
}

func loadFrame() asm.Instructions {
	return asm.Instructions{
		asm.LoadMem(cursor, context, contextData, asm.Word),
		asm.LoadMem(frameEnd, context, contextDataEnd, asm.Word),
	}
}

// copyHeaders points the cursor at a copy of the headers, padded with zeros. A frame that is too short for the
// longest headers may still be IPv4.
func copyHeaders() (code asm.Instructions) {
	for offset := int16(stackCopyArea); offset < stackQueue; offset += 4 {
		code = append(code, asm.StoreImm(asm.RFP, offset, 0, asm.Word))
	}
	for _, length := range []int32{taggedHeader + ipv6Headers, taggedHeader + ipv4Headers} {
		code = slices.Concat(code, pointAtStack(asm.R3, stackCopy), asm.Instructions{
			asm.Mov.Reg(asm.R1, context),
			asm.Mov.Imm(asm.R2, 0),
			asm.Mov.Imm(asm.R4, length),
			asm.FnXdpLoadBytes.Call(),
			asm.JEq.Imm(asm.R0, 0, "copied"),
		})
	}
	return slices.Concat(label("copy", code), asm.Instructions{asm.Ja.Label("pass")}, label("copied", pointAtStack(cursor, stackCopy)))
}

// parse reads the headers at the cursor. It goes on at "lookup" with the destination address on the stack.
func (s steering) parse(labels string, need func(length int32) asm.Instructions) asm.Instructions {
	return slices.Concat(
		need(taggedHeader),
		asm.Instructions{
			asm.Mov.Imm(inFrameTag, 0),
			asm.LoadMem(etherType, cursor, frame.EtherTypeAt, asm.Half),
			asm.JNE.Imm(etherType, wire(unix.ETH_P_8021Q), labels+"untagged"),
			asm.LoadMem(etherType, cursor, frame.EtherTypeAt+frame.TagSize, asm.Half),
			asm.Mov.Imm(inFrameTag, 1),
			asm.Add.Imm(cursor, frame.TagSize),
			asm.Add.Imm(cursor, frame.EthernetSize).WithSymbol(labels + "untagged"),

			asm.JNE.Imm(etherType, wire(unix.ETH_P_IP), labels+"ipv6"),
		},
		need(ipv4Headers),
		expect(0, asm.Byte, frame.PlainIPv4),
		expect(frame.IPv4ProtocolAt, asm.Byte, unix.IPPROTO_UDP),
		expect(frame.IPv4Size+frame.UDPDestinationAt, asm.Half, wire(s.port)),
		save(1, frame.IPv4DestinationAt, stackAddress+12),
		asm.Instructions{
			asm.LoadMem(scratch, cursor, frame.IPv4FragmentAt, asm.Half),
			asm.JSet.Imm(scratch, wire(frame.FragmentMask), "pass"),
			asm.StoreImm(asm.RFP, stackAddress, 0, asm.Word),
			asm.StoreImm(asm.RFP, stackAddress+4, 0, asm.Word),
			asm.StoreImm(asm.RFP, stackAddress+8, 0, asm.Half),
			asm.StoreImm(asm.RFP, stackAddress+10, 0xffff, asm.Half),
			asm.Ja.Label("lookup"),

			asm.JNE.Imm(etherType, wire(unix.ETH_P_IPV6), "pass").WithSymbol(labels + "ipv6"),
		},
		need(ipv6Headers),
		expect(frame.IPv6ProtocolAt, asm.Byte, unix.IPPROTO_UDP),
		expect(frame.IPv6Size+frame.UDPDestinationAt, asm.Half, wire(s.port)),
		save(4, frame.IPv6DestinationAt, stackAddress),
		asm.Instructions{asm.Ja.Label("lookup")})
}

// lookUp passes the frame unless the map has the key on the stack.
func lookUp(table int, key int32) asm.Instructions {
	return append(pointAtStack(asm.R2, key), asm.LoadMapPtr(asm.R1, table), asm.FnMapLookupElem.Call(), asm.JEq.Imm(asm.R0, 0, "pass"))
}

func (s steering) findSocket() asm.Instructions {
	return slices.Concat(
		label("lookup", lookUp(s.addresses, stackAddress)),
		asm.Instructions{
			asm.LoadMem(scratch, context, contextQueue, asm.Word),
			asm.StoreMem(asm.RFP, stackQueue, scratch, asm.Word),
		},
		lookUp(s.counters, stackQueue),
		asm.Instructions{
			asm.Mov.Reg(counters, asm.R0),
			asm.LoadMapPtr(asm.R1, s.sockets),
			asm.LoadMem(asm.R2, context, contextQueue, asm.Word),
			asm.Mov.Imm(asm.R3, xdpPass),
			asm.FnRedirectMap.Call(),
			asm.JNE.Imm(asm.R0, xdpRedirect, "unserved"),
		})
}

func callKfunc(id btf.TypeID) asm.Instructions {
	return asm.Instructions{{OpCode: asm.OpCode(asm.JumpClass).SetJumpOp(asm.Call), Src: asm.PseudoKfuncCall, Constant: int64(id)}}
}

// prefixTag lengthens the frame, rather than leaving metadata before it, so that untagged frames cost nothing
// and stale bytes in a chunk can never be taken for a tag. The prefix is a whole Ethernet header because the
// kernel leaves no shorter first buffer, and that buffer may have been empty.
func (s steering) prefixTag() asm.Instructions {
	return slices.Concat(
		asm.Instructions{asm.StoreImm(asm.RFP, stackTagType, 0, asm.Word), asm.Mov.Reg(asm.R1, context)},
		pointAtStack(asm.R2, stackTagType),
		pointAtStack(asm.R3, stackTag),
		s.readTag,
		asm.Instructions{
			asm.JNE.Imm32(asm.R0, 0, "redirect"),

			asm.JNE.Imm(inFrameTag, 0, "pass"),
			asm.LoadMem(scratch, asm.RFP, stackTagType, asm.Half),
			asm.JNE.Imm(scratch, wire(unix.ETH_P_8021Q), "pass"),

			asm.Mov.Reg(asm.R1, context),
			asm.Mov.Imm(asm.R2, -tagPrefix),
			asm.FnXdpAdjustHead.Call(),
			asm.JNE.Imm(asm.R0, 0, "pass"), // the port lock then counts it
		},
		loadFrame(),
		need(tagPrefix, "drop"),
		asm.Instructions{
			asm.StoreImm(cursor, frame.EtherTypeAt, int64(wire(unix.ETH_P_8021Q)), asm.Half),
			asm.LoadMem(scratch, asm.RFP, stackTag, asm.Half),
			asm.HostTo(asm.BE, scratch, asm.Half),
			asm.StoreMem(cursor, frame.EthernetSize, scratch, asm.Half),
			asm.StoreImm(cursor, frame.EtherTypeAt+frame.TagSize, int64(wire(unix.ETH_P_TEB)), asm.Half),
			asm.Ja.Label("redirect"),
		},
		label("drop", verdict(xdpDrop)))
}
