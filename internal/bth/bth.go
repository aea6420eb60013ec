// Package bth reads and writes InfiniBand transport headers in place: the Base Transport Header and the
// extension headers that follow it. Parse checks lengths once; no accessor on its result can panic.
package bth

import "encoding/binary"

const (
	// Port is RoCEv2's UDP destination port.
	Port = 4791
	// Size is the length of the Base Transport Header.
	Size = 12
	// ICRCSize is the length of the invariant CRC that ends every packet.
	ICRCSize = 4
	// MaxHeaders is the longest run of BTH and extension headers: an atomic request's.
	MaxHeaders = Size + AtomicETHSize
	// DefaultPKey is the full member of the default partition, the only one that RoCE uses.
	DefaultPKey = 0xFFFF
	// MaxMessage is the longest message that the transport carries.
	MaxMessage = 1 << 31
)

const (
	solicitedBit = 0x80
	migReqBit    = 0x40
	padShift     = 4
	versionMask  = 0x0F
	fecnBit      = 0x80
	becnBit      = 0x40
	ackReqBit    = 0x80
	mask24       = 1<<24 - 1
	psnAt        = 8 // the last word: AckReq, reserved bits and the PSN
)

// Header is a Base Transport Header inside a frame. It aliases the frame.
type Header []byte

// Opcode returns the transport and operation.
func (h Header) Opcode() Opcode { return Opcode(h[0]) }

// Solicited reports whether the sender asks for a completion event at the receiver.
func (h Header) Solicited() bool { return h[1]&solicitedBit != 0 }

// MigReq reports the path migration state.
func (h Header) MigReq() bool { return h[1]&migReqBit != 0 }

// Pad returns the number of bytes between the payload and the ICRC.
func (h Header) Pad() int { return int(h[1] >> padShift & 3) }

// Version returns the transport header version, which must be 0.
func (h Header) Version() uint8 { return h[1] & versionMask }

// PKey returns the partition key.
func (h Header) PKey() uint16 { return binary.BigEndian.Uint16(h[2:]) }

// FECN reports a forward congestion mark.
func (h Header) FECN() bool { return h[4]&fecnBit != 0 }

// BECN reports a backward congestion mark, which every CNP carries.
func (h Header) BECN() bool { return h[4]&becnBit != 0 }

// DestQP returns the queue pair that the packet is for.
func (h Header) DestQP() QPN { return QPN(binary.BigEndian.Uint32(h[4:]) & mask24) }

// AckReq reports whether the sender asks for an acknowledgement.
func (h Header) AckReq() bool { return h[psnAt]&ackReqBit != 0 }

// PSN returns the packet sequence number.
func (h Header) PSN() PSN { return PSN(binary.BigEndian.Uint32(h[psnAt:]) & mask24) }

// CopyWithPSN writes the header, with another PSN, at the start of packet.
func (h Header) CopyWithPSN(packet []byte, psn PSN) {
	*(*[psnAt]byte)(packet) = [psnAt]byte(h)
	binary.BigEndian.PutUint32(packet[psnAt:], uint32(h[psnAt])<<24|uint32(psn))
}

// RepeatsWithPSN reports whether packet starts with what CopyWithPSN would write.
func (h Header) RepeatsWithPSN(packet []byte, psn PSN) bool {
	return [psnAt]byte(packet) == [psnAt]byte(h) && binary.BigEndian.Uint32(packet[psnAt:]) == uint32(h[psnAt])<<24|uint32(psn)
}

// Fields feeds the encoder.
type Fields struct {
	Opcode    Opcode
	Solicited bool
	MigReq    bool
	Pad       uint8
	Version   uint8
	FECN      bool
	BECN      bool
	AckReq    bool
	PKey      uint16
	DestQP    QPN
	PSN       PSN
}

// Append encodes the header after b.
func (f *Fields) Append(b []byte) []byte {
	flags := bit(f.Solicited, solicitedBit) | bit(f.MigReq, migReqBit) |
		uint32(f.Pad&3)<<padShift | uint32(f.Version&versionMask)
	marks := bit(f.FECN, fecnBit) | bit(f.BECN, becnBit)
	b = binary.BigEndian.AppendUint32(b, uint32(f.Opcode)<<24|flags<<16|uint32(f.PKey))
	b = binary.BigEndian.AppendUint32(b, marks<<24|uint32(f.DestQP)&mask24)
	return binary.BigEndian.AppendUint32(b, bit(f.AckReq, ackReqBit)<<24|uint32(f.PSN)&mask24)
}

func bit(set bool, mask uint32) uint32 {
	if set {
		return mask
	}
	return 0
}

// PadFor returns how many zero bytes bring a payload to a multiple of four.
func PadFor(payload int) int { return -payload & 3 }

// InDefaultPartition reports whether a packet with this P_Key may reach a port that holds DefaultPKey.
// The port is a full member, so the packet's membership bit does not matter.
func InDefaultPartition(pkey uint16) bool { return pkey|0x8000 == DefaultPKey }
