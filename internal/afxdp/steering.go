package afxdp

import (
	"encoding/binary"
	"slices"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

const (
	xdpDrop, xdpPass, xdpRedirect = 1, 2, 4

	// Fields of struct xdp_md.
	contextData, contextDataEnd, contextQueue = 0, 4, 16

	// The program's stack.
	stackAddress, stackTagType, stackTag = -16, -20, -18

	// Registers that outlive calls.
	context, inFrameTag = asm.R6, asm.R7
	// Registers for parsing.
	cursor, frameEnd, scratch = asm.R2, asm.R3, asm.R4
)

// wire returns what a 16-bit load gives for v in network order.
func wire(v uint16) int32 {
	return int32(binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, v)))
}

// steering returns the XDP program. It redirects whole UDP packets for the port and a claimed address,
// with at most one 802.1Q tag and no IP options, to their queue's socket, and passes everything else.
// Given the kfunc, it puts a tag that the NIC stripped back into the frame.
func steering(port uint16, addresses, sockets int, tagKfunc btf.TypeID) asm.Instructions {
	program := slices.Concat(parseEthernet(), parseIPv4(port), parseIPv6(port), redirect(addresses, sockets))
	if tagKfunc != 0 {
		program = append(program, restoreTag(tagKfunc)...)
	}
	return slices.Concat(program, verdict("redirect", xdpRedirect), verdict("pass", xdpPass))
}

func verdict(label string, action int32) asm.Instructions {
	return asm.Instructions{asm.Mov.Imm(asm.R0, action).WithSymbol(label), asm.Return()}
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

// move copies 32-bit words from the cursor.
func move(words, from int16, base asm.Register, to int16) (code asm.Instructions) {
	for word := range words {
		code = append(code, asm.LoadMem(scratch, cursor, from+4*word, asm.Word), asm.StoreMem(base, to+4*word, scratch, asm.Word))
	}
	return code
}

func loadFrame() asm.Instructions {
	return asm.Instructions{
		asm.LoadMem(cursor, context, contextData, asm.Word),
		asm.LoadMem(frameEnd, context, contextDataEnd, asm.Word),
	}
}

// parseEthernet leaves the cursor at the IP header and the EtherType in R5.
func parseEthernet() asm.Instructions {
	return slices.Concat(
		asm.Instructions{asm.Mov.Reg(context, asm.R1), asm.Mov.Imm(inFrameTag, 0)},
		loadFrame(),
		need(taggedHeader, "pass"),
		asm.Instructions{
			asm.LoadMem(asm.R5, cursor, 12, asm.Half),
			asm.JNE.Imm(asm.R5, wire(unix.ETH_P_8021Q), "untagged"),
			asm.LoadMem(asm.R5, cursor, 16, asm.Half),
			asm.Mov.Imm(inFrameTag, 1),
			asm.Add.Imm(cursor, 4),
			asm.Add.Imm(cursor, 14).WithSymbol("untagged"),
		})
}

// parseIPv4 and parseIPv6 leave the destination address on the stack.
func parseIPv4(port uint16) asm.Instructions {
	const plainHeader, fragmentBits = 0x45, 0x3fff
	return slices.Concat(
		asm.Instructions{asm.JNE.Imm(asm.R5, wire(unix.ETH_P_IP), "ipv6")},
		need(20+8, "pass"),
		expect(0, asm.Byte, plainHeader),
		expect(9, asm.Byte, unix.IPPROTO_UDP),
		expect(20+2, asm.Half, wire(port)),
		move(1, 16, asm.RFP, stackAddress+12),
		asm.Instructions{
			asm.LoadMem(scratch, cursor, 6, asm.Half),
			asm.JSet.Imm(scratch, wire(fragmentBits), "pass"),
			asm.StoreImm(asm.RFP, stackAddress, 0, asm.Word),
			asm.StoreImm(asm.RFP, stackAddress+4, 0, asm.Word),
			asm.StoreImm(asm.RFP, stackAddress+8, 0, asm.Half),
			asm.StoreImm(asm.RFP, stackAddress+10, 0xffff, asm.Half),
			asm.Ja.Label("lookup"),
		})
}

func parseIPv6(port uint16) asm.Instructions {
	return slices.Concat(
		asm.Instructions{asm.JNE.Imm(asm.R5, wire(unix.ETH_P_IPV6), "pass").WithSymbol("ipv6")},
		need(40+8, "pass"),
		expect(6, asm.Byte, unix.IPPROTO_UDP),
		expect(40+2, asm.Half, wire(port)),
		move(4, 24, asm.RFP, stackAddress))
}

func redirect(addresses, sockets int) asm.Instructions {
	return asm.Instructions{
		asm.LoadMapPtr(asm.R1, addresses).WithSymbol("lookup"),
		asm.Mov.Reg(asm.R2, asm.RFP),
		asm.Add.Imm(asm.R2, stackAddress),
		asm.FnMapLookupElem.Call(),
		asm.JEq.Imm(asm.R0, 0, "pass"),

		asm.LoadMapPtr(asm.R1, sockets),
		asm.LoadMem(asm.R2, context, contextQueue, asm.Word),
		asm.Mov.Imm(asm.R3, xdpPass),
		asm.FnRedirectMap.Call(),
		asm.JNE.Imm(asm.R0, xdpRedirect, "pass"),
	}
}

// restoreTag rewrites the frame, rather than leaving metadata before it, so that untagged frames cost
// nothing and stale bytes in a chunk can never be taken for a tag.
func restoreTag(kfunc btf.TypeID) asm.Instructions {
	return slices.Concat(
		asm.Instructions{
			asm.StoreImm(asm.RFP, stackTagType, 0, asm.Word),
			asm.Mov.Reg(asm.R1, context),
			asm.Mov.Reg(asm.R2, asm.RFP),
			asm.Add.Imm(asm.R2, stackTagType),
			asm.Mov.Reg(asm.R3, asm.RFP),
			asm.Add.Imm(asm.R3, stackTag),
			{OpCode: asm.OpCode(asm.JumpClass).SetJumpOp(asm.Call), Src: asm.PseudoKfuncCall, Constant: int64(kfunc)},
			asm.JNE.Imm32(asm.R0, 0, "redirect"),

			asm.JNE.Imm(inFrameTag, 0, "pass"),
			asm.LoadMem(scratch, asm.RFP, stackTagType, asm.Half),
			asm.JNE.Imm(scratch, wire(unix.ETH_P_8021Q), "pass"),

			asm.Mov.Reg(asm.R1, context),
			asm.Mov.Imm(asm.R2, -4),
			asm.FnXdpAdjustHead.Call(),
			asm.JNE.Imm(asm.R0, 0, "drop"),
		},
		loadFrame(),
		need(taggedHeader, "drop"),
		move(3, 4, cursor, 0),
		asm.Instructions{
			asm.StoreImm(cursor, 12, int64(wire(unix.ETH_P_8021Q)), asm.Half),
			asm.LoadMem(scratch, asm.RFP, stackTag, asm.Half),
			asm.HostTo(asm.BE, scratch, asm.Half),
			asm.StoreMem(cursor, 14, scratch, asm.Half),
			asm.Ja.Label("redirect"),
		},
		verdict("drop", xdpDrop))
}
