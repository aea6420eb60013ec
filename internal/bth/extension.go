package bth

import "encoding/binary"

// The lengths of the extension headers.
const (
	DETHSize         = 8
	FETHSize         = 4
	RETHSize         = 16
	AtomicETHSize    = 28
	AETHSize         = 4
	AtomicAckETHSize = 8
	ImmDtSize        = 4
	IETHSize         = 4

	// CNPPayload is the number of reserved bytes after a CNP's BTH.
	CNPPayload = 16
)

// DETH names a datagram's sender.
type DETH struct {
	QKey     uint32
	SourceQP QPN
}

// Append encodes the header after b.
func (d DETH) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, d.QKey), uint32(d.SourceQP)&mask24)
}

// RETH names the remote range of a whole WRITE or READ.
type RETH struct {
	Addr   uint64
	RKey   uint32
	Length uint32
}

// Append encodes the header after b.
func (r RETH) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(b, r.Addr)
	return binary.BigEndian.AppendUint64(b, uint64(r.RKey)<<32|uint64(r.Length))
}

// AtomicETH holds an atomic's target and operands.
type AtomicETH struct {
	Addr      uint64
	RKey      uint32
	SwapOrAdd uint64
	Compare   uint64
}

// Append encodes the header after b.
func (a AtomicETH) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(b, a.Addr), a.RKey)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, a.SwapOrAdd), a.Compare)
}

// AETH is an ACK or a NAK, with the count of messages that the responder has completed.
type AETH struct {
	Syndrome Syndrome
	MSN      uint32
}

// Append encodes the header after b.
func (a AETH) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint32(b, uint32(a.Syndrome)<<24|a.MSN&mask24)
}
