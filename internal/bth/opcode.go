package bth

import "fmt"

// Opcode is a transport in the top three bits and an operation in the rest.
type Opcode uint8

// Transport is the service that an opcode belongs to. Combine one with an operation by Opcode.On.
type Transport uint8

// The transports.
const (
	RC Transport = 0x00
	UC Transport = 0x20
	UD Transport = 0x60

	transportMask = 0xE0
)

// The operations, which are also the RC opcodes.
const (
	SendFirst          Opcode = 0x00
	SendMiddle         Opcode = 0x01
	SendLast           Opcode = 0x02
	SendLastImm        Opcode = 0x03
	SendOnly           Opcode = 0x04
	SendOnlyImm        Opcode = 0x05
	WriteFirst         Opcode = 0x06
	WriteMiddle        Opcode = 0x07
	WriteLast          Opcode = 0x08
	WriteLastImm       Opcode = 0x09
	WriteOnly          Opcode = 0x0A
	WriteOnlyImm       Opcode = 0x0B
	ReadRequest        Opcode = 0x0C
	ReadResponseFirst  Opcode = 0x0D
	ReadResponseMiddle Opcode = 0x0E
	ReadResponseLast   Opcode = 0x0F
	ReadResponseOnly   Opcode = 0x10
	Acknowledge        Opcode = 0x11
	AtomicAcknowledge  Opcode = 0x12
	CompareSwap        Opcode = 0x13
	FetchAdd           Opcode = 0x14
	SendLastInvalidate Opcode = 0x16
	SendOnlyInvalidate Opcode = 0x17
	Flush              Opcode = 0x1C
	AtomicWrite        Opcode = 0x1D

	// CNP is the congestion notification packet.
	CNP Opcode = 0x81
)

// Traits says what an opcode does and which extension headers follow its BTH.
type Traits uint32

// The extension headers come first, in their order on the wire.
const (
	HasDETH Traits = 1 << iota
	HasFETH
	HasRETH
	HasAtomicETH
	HasAETH
	HasAtomicAckETH
	HasImmDt
	HasIETH
	HasPayload

	Starts // the first packet of a message
	Ends   // the last packet of a message

	IsSend
	IsWrite
	IsRead // a READ request or a response to one
	IsAtomic
	IsResponse

	only = Starts | Ends
)

// Any reports whether t has at least one of the traits.
func (t Traits) Any(traits Traits) bool { return t&traits != 0 }

type operation struct {
	name   string
	traits Traits
}

var operations = map[Opcode]operation{
	SendFirst:          {"SEND_FIRST", IsSend | HasPayload | Starts},
	SendMiddle:         {"SEND_MIDDLE", IsSend | HasPayload},
	SendLast:           {"SEND_LAST", IsSend | HasPayload | Ends},
	SendLastImm:        {"SEND_LAST_WITH_IMMEDIATE", IsSend | HasPayload | Ends | HasImmDt},
	SendOnly:           {"SEND_ONLY", IsSend | HasPayload | only},
	SendOnlyImm:        {"SEND_ONLY_WITH_IMMEDIATE", IsSend | HasPayload | only | HasImmDt},
	WriteFirst:         {"RDMA_WRITE_FIRST", IsWrite | HasPayload | Starts | HasRETH},
	WriteMiddle:        {"RDMA_WRITE_MIDDLE", IsWrite | HasPayload},
	WriteLast:          {"RDMA_WRITE_LAST", IsWrite | HasPayload | Ends},
	WriteLastImm:       {"RDMA_WRITE_LAST_WITH_IMMEDIATE", IsWrite | HasPayload | Ends | HasImmDt},
	WriteOnly:          {"RDMA_WRITE_ONLY", IsWrite | HasPayload | only | HasRETH},
	WriteOnlyImm:       {"RDMA_WRITE_ONLY_WITH_IMMEDIATE", IsWrite | HasPayload | only | HasRETH | HasImmDt},
	ReadRequest:        {"RDMA_READ_REQUEST", IsRead | only | HasRETH},
	ReadResponseFirst:  {"RDMA_READ_RESPONSE_FIRST", IsRead | IsResponse | HasPayload | Starts | HasAETH},
	ReadResponseMiddle: {"RDMA_READ_RESPONSE_MIDDLE", IsRead | IsResponse | HasPayload},
	ReadResponseLast:   {"RDMA_READ_RESPONSE_LAST", IsRead | IsResponse | HasPayload | Ends | HasAETH},
	ReadResponseOnly:   {"RDMA_READ_RESPONSE_ONLY", IsRead | IsResponse | HasPayload | only | HasAETH},
	Acknowledge:        {"ACKNOWLEDGE", IsResponse | only | HasAETH},
	AtomicAcknowledge:  {"ATOMIC_ACKNOWLEDGE", IsAtomic | IsResponse | only | HasAETH | HasAtomicAckETH},
	CompareSwap:        {"COMPARE_SWAP", IsAtomic | only | HasAtomicETH},
	FetchAdd:           {"FETCH_ADD", IsAtomic | only | HasAtomicETH},
	SendLastInvalidate: {"SEND_LAST_WITH_INVALIDATE", IsSend | HasPayload | Ends | HasIETH},
	SendOnlyInvalidate: {"SEND_ONLY_WITH_INVALIDATE", IsSend | HasPayload | only | HasIETH},
	Flush:              {"FLUSH", only | HasFETH | HasRETH},
	AtomicWrite:        {"ATOMIC_WRITE", only | HasRETH | HasPayload},
}

// layout is one opcode's row in the table that the packet path reads.
type layout struct {
	traits  Traits
	headers uint8 // the length of all headers; 0 for an unknown opcode
}

var layouts = buildLayouts()

func buildLayouts() (table [256]layout) {
	define := func(op Opcode, traits Traits) {
		table[op] = layout{traits, uint8(traits.offsetOf(HasPayload))}
	}
	for op, o := range operations {
		define(op, o.traits)
		if op <= WriteOnlyImm {
			define(op.On(UC), o.traits)
		}
		if op == SendOnly || op == SendOnlyImm {
			define(op.On(UD), o.traits|HasDETH)
		}
	}
	define(CNP, only|HasPayload)
	return table
}

var extensionSizes = [...]int{
	DETHSize, FETHSize, RETHSize, AtomicETHSize, AETHSize, AtomicAckETHSize, ImmDtSize, IETHSize,
}

// offsetOf returns where the header begins, counted from the start of the BTH.
func (t Traits) offsetOf(header Traits) int {
	offset := Size
	for i, size := range extensionSizes {
		if this := Traits(1) << i; this < header && t.Any(this) {
			offset += size
		}
	}
	return offset
}

// On returns the same operation on another transport.
func (o Opcode) On(t Transport) Opcode { return o&^transportMask | Opcode(t) }

// Transport returns the service that the opcode belongs to.
func (o Opcode) Transport() Transport { return Transport(o & transportMask) }

// Known reports whether the opcode is RC's, UC's, UD's or the CNP.
func (o Opcode) Known() bool { return layouts[o].headers != 0 }

// Traits returns what the opcode does and carries; zero if it is unknown.
func (o Opcode) Traits() Traits { return layouts[o].traits }

// HeaderSize returns the length of the BTH and its extension headers; zero if the opcode is unknown.
func (o Opcode) HeaderSize() int { return int(layouts[o].headers) }

func (o Opcode) String() string {
	switch {
	case o == CNP:
		return "CNP"
	case o.Known():
		return o.Transport().String() + "_" + operations[o.On(RC)].name
	default:
		return fmt.Sprintf("opcode 0x%02x", uint8(o))
	}
}

var transportNames = map[Transport]string{RC: "RC", UC: "UC", UD: "UD"}

func (t Transport) String() string {
	if name, known := transportNames[t]; known {
		return name
	}
	return fmt.Sprintf("transport 0x%02x", uint8(t))
}
