package bth

import (
	"encoding/binary"
	"errors"
)

// Sentinels, because a bad packet must not allocate.
var (
	ErrShort   = errors.New("packet is shorter than its headers, pad and ICRC")
	ErrVersion = errors.New("wrong transport version")
	ErrOpcode  = errors.New("unknown opcode")
)

// Packet is a checked view of one packet. Its Header spans the BTH and all extension headers. An
// accessor for a header that the opcode lacks returns zero.
type Packet struct {
	Header
	Traits  Traits
	Payload []byte // without pad and ICRC
}

// Parse splits b, which runs from the BTH to the end of the ICRC. It does not check the ICRC.
func (p *Packet) Parse(b []byte) error {
	if err := p.ParseHeaders(b); err != nil {
		return err
	}
	end := len(b) - ICRCSize - p.Pad()
	if end < len(p.Header) {
		return ErrShort
	}
	p.Payload = b[len(p.Header):end:end]
	return nil
}

// ParseHeaders is Parse for a packet that a capture may have cut short. It leaves Payload nil.
func (p *Packet) ParseHeaders(b []byte) error {
	if len(b) < Size {
		return ErrShort
	}
	l := layouts[b[0]]
	switch {
	case Header(b).Version() != 0:
		return ErrVersion
	case l.headers == 0:
		return ErrOpcode
	case len(b) < int(l.headers):
		return ErrShort
	}
	p.Header, p.Traits, p.Payload = Header(b[:l.headers:l.headers]), l.traits, nil
	return nil
}

// DETH returns the datagram header.
func (p *Packet) DETH() DETH {
	if !p.Traits.Any(HasDETH) {
		return DETH{}
	}
	b := p.Header[Size:]
	return DETH{QKey: binary.BigEndian.Uint32(b), SourceQP: QPN(binary.BigEndian.Uint32(b[4:]) & mask24)}
}

// FETH returns a FLUSH's scope (bits 5-4) and placement type (bits 3-0).
func (p *Packet) FETH() uint32 {
	if !p.Traits.Any(HasFETH) {
		return 0
	}
	return binary.BigEndian.Uint32(p.Header[Size:])
}

// RETH returns the RDMA header.
func (p *Packet) RETH() RETH {
	if !p.Traits.Any(HasRETH) {
		return RETH{}
	}
	b := p.Header[Size:]
	if p.Traits.Any(HasFETH) {
		b = b[FETHSize:]
	}
	return RETH{
		Addr:   binary.BigEndian.Uint64(b),
		RKey:   binary.BigEndian.Uint32(b[8:]),
		Length: binary.BigEndian.Uint32(b[12:]),
	}
}

// AtomicETH returns the atomic request header.
func (p *Packet) AtomicETH() AtomicETH {
	if !p.Traits.Any(HasAtomicETH) {
		return AtomicETH{}
	}
	b := p.Header[Size:]
	return AtomicETH{
		Addr:      binary.BigEndian.Uint64(b),
		RKey:      binary.BigEndian.Uint32(b[8:]),
		SwapOrAdd: binary.BigEndian.Uint64(b[12:]),
		Compare:   binary.BigEndian.Uint64(b[20:]),
	}
}

// AETH returns the acknowledgement header.
func (p *Packet) AETH() AETH {
	if !p.Traits.Any(HasAETH) {
		return AETH{}
	}
	return AETH{Syndrome: Syndrome(p.Header[Size]), MSN: binary.BigEndian.Uint32(p.Header[Size:]) & mask24}
}

// AtomicAck returns the value that an atomic found in memory.
func (p *Packet) AtomicAck() uint64 {
	if !p.Traits.Any(HasAtomicAckETH) {
		return 0
	}
	return binary.BigEndian.Uint64(p.Header[Size+AETHSize:])
}

// Immediate returns the immediate data, read as a big-endian number.
func (p *Packet) Immediate() uint32 { return p.lastWord(HasImmDt) }

// InvalidateKey returns the key that a SEND with invalidate names.
func (p *Packet) InvalidateKey() uint32 { return p.lastWord(HasIETH) }

func (p *Packet) lastWord(header Traits) uint32 {
	if !p.Traits.Any(header) {
		return 0
	}
	return binary.BigEndian.Uint32(p.Header[len(p.Header)-4:])
}
