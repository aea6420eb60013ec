package layers

import "github.com/roced/roced/internal/bth"

// Opcode is a transport in the top three bits and an operation in the rest: UC | SendOnly.
type Opcode uint8

// The transports.
const (
	RC = Opcode(bth.RC)
	UC = Opcode(bth.UC)
	UD = Opcode(bth.UD)
)

// The operations, which are also the RC opcodes, and the congestion notification packet.
const (
	SendFirst          = Opcode(bth.SendFirst)
	SendMiddle         = Opcode(bth.SendMiddle)
	SendLast           = Opcode(bth.SendLast)
	SendLastImm        = Opcode(bth.SendLastImm)
	SendOnly           = Opcode(bth.SendOnly)
	SendOnlyImm        = Opcode(bth.SendOnlyImm)
	WriteFirst         = Opcode(bth.WriteFirst)
	WriteMiddle        = Opcode(bth.WriteMiddle)
	WriteLast          = Opcode(bth.WriteLast)
	WriteLastImm       = Opcode(bth.WriteLastImm)
	WriteOnly          = Opcode(bth.WriteOnly)
	WriteOnlyImm       = Opcode(bth.WriteOnlyImm)
	ReadRequest        = Opcode(bth.ReadRequest)
	ReadResponseFirst  = Opcode(bth.ReadResponseFirst)
	ReadResponseMiddle = Opcode(bth.ReadResponseMiddle)
	ReadResponseLast   = Opcode(bth.ReadResponseLast)
	ReadResponseOnly   = Opcode(bth.ReadResponseOnly)
	Acknowledge        = Opcode(bth.Acknowledge)
	AtomicAcknowledge  = Opcode(bth.AtomicAcknowledge)
	CompareSwap        = Opcode(bth.CompareSwap)
	FetchAdd           = Opcode(bth.FetchAdd)
	SendLastInvalidate = Opcode(bth.SendLastInvalidate)
	SendOnlyInvalidate = Opcode(bth.SendOnlyInvalidate)
	Flush              = Opcode(bth.Flush)
	AtomicWrite        = Opcode(bth.AtomicWrite)
	CNP                = Opcode(bth.CNP)
)

// Extension is a kind of extension header.
type Extension uint32

// The extension headers, in their order on the wire.
const (
	ExtDETH         = Extension(bth.HasDETH)
	ExtFETH         = Extension(bth.HasFETH)
	ExtRETH         = Extension(bth.HasRETH)
	ExtAtomicETH    = Extension(bth.HasAtomicETH)
	ExtAETH         = Extension(bth.HasAETH)
	ExtAtomicAckETH = Extension(bth.HasAtomicAckETH)
	ExtImmDt        = Extension(bth.HasImmDt)
	ExtIETH         = Extension(bth.HasIETH)
)

// Has reports whether packets with this opcode carry the extension header.
func (o Opcode) Has(e Extension) bool { return bth.Opcode(o).Traits().Any(bth.Traits(e)) }

// String returns a name such as RC_RDMA_WRITE_ONLY.
func (o Opcode) String() string { return bth.Opcode(o).String() }
