package datagram

// ClearedOffsetBit is the bit of rem_addr_offset that never reaches the register: the Verilog assigns 48
// bits to a 49-bit slice.
const ClearedOffsetBit = 1 << 48

// Registers holds the latest valid group of each kind. The zero value is the state at power-on.
type Registers struct {
	QP       QPInfo
	Transfer Transfer
}

// Pulses are the one-clock outputs that a datagram causes.
type Pulses struct {
	MetadataValid bool
	StartTransfer bool
}

// Latch replaces each group whose valid bit is set. A start sees the values of its own datagram.
func (r *Registers) Latch(d Datagram) Pulses {
	if d.QPValid {
		r.QP = d.QP
	}
	if d.TransferValid {
		r.Transfer = d.Transfer
		r.Transfer.Offset &^= ClearedOffsetBit
	}
	return Pulses{MetadataValid: d.TransferValid, StartTransfer: d.TransferValid && d.Start}
}

// RemoteAddr returns rem_addr: the base plus the offset, modulo 2^64.
func (r Registers) RemoteAddr() uint64 { return r.QP.BaseAddr + r.Transfer.Offset }
