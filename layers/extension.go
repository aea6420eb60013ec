package layers

import (
	"encoding/binary"
	"time"

	"github.com/roced/roced/internal/bth"
)

// Extensions holds the headers that may follow a BTH. Those that the opcode lacks are zero after
// decoding, and are ignored when serialising.
type Extensions struct {
	DETH         DETH
	FETH         uint32 // a FLUSH's scope in bits 5-4, its placement type in bits 3-0
	RETH         RETH
	AtomicETH    AtomicETH
	AETH         AETH
	AtomicAckETH uint64 // the value that an atomic found in memory
	ImmDt        uint32 // immediate data, read as a big-endian number
	IETH         uint32 // the key to invalidate
}

// DETH names a datagram's sender.
type DETH struct {
	QKey     uint32
	SourceQP uint32
}

// RETH names the remote range of a whole WRITE or READ: Addr, RKey and Length.
type RETH bth.RETH

// AtomicETH holds an atomic's target and operands: Addr, RKey, SwapOrAdd and Compare.
type AtomicETH bth.AtomicETH

// AETH is an ACK or a NAK, with the count of messages that the responder has completed.
type AETH struct {
	Syndrome Syndrome
	MSN      uint32
}

// Syndrome tells an ACK from the kinds of NAK.
type Syndrome uint8

// IsAck reports a positive acknowledgement, whatever its credit code.
func (s Syndrome) IsAck() bool { return bth.Syndrome(s).IsAck() }

// RNRWait returns the wait that a "receiver not ready" NAK asks for, and whether s is one.
func (s Syndrome) RNRWait() (time.Duration, bool) {
	if !bth.Syndrome(s).IsRNR() {
		return 0, false
	}
	return bth.Syndrome(s).RNRWait(), true
}

func (s Syndrome) String() string { return bth.Syndrome(s).String() }

func extensionsOf(p *bth.Packet) Extensions {
	deth, aeth := p.DETH(), p.AETH()
	return Extensions{
		DETH:         DETH{QKey: deth.QKey, SourceQP: uint32(deth.SourceQP)},
		FETH:         p.FETH(),
		RETH:         RETH(p.RETH()),
		AtomicETH:    AtomicETH(p.AtomicETH()),
		AETH:         AETH{Syndrome: Syndrome(aeth.Syndrome), MSN: aeth.MSN},
		AtomicAckETH: p.AtomicAck(),
		ImmDt:        p.Immediate(),
		IETH:         p.InvalidateKey(),
	}
}

func (e *Extensions) append(b []byte, op Opcode) []byte {
	if op.Has(ExtDETH) {
		b = bth.DETH{QKey: e.DETH.QKey, SourceQP: bth.QPN(e.DETH.SourceQP)}.Append(b)
	}
	if op.Has(ExtFETH) {
		b = binary.BigEndian.AppendUint32(b, e.FETH)
	}
	if op.Has(ExtRETH) {
		b = bth.RETH(e.RETH).Append(b)
	}
	if op.Has(ExtAtomicETH) {
		b = bth.AtomicETH(e.AtomicETH).Append(b)
	}
	if op.Has(ExtAETH) {
		b = bth.AETH{Syndrome: bth.Syndrome(e.AETH.Syndrome), MSN: e.AETH.MSN}.Append(b)
	}
	if op.Has(ExtAtomicAckETH) {
		b = binary.BigEndian.AppendUint64(b, e.AtomicAckETH)
	}
	if op.Has(ExtImmDt) {
		b = binary.BigEndian.AppendUint32(b, e.ImmDt)
	}
	if op.Has(ExtIETH) {
		b = binary.BigEndian.AppendUint32(b, e.IETH)
	}
	return b
}
