package datagram

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/roced/roced/internal/bth"
)

const (
	// Size64 is the only payload length of the 64-byte format, which shares Port.
	Size64 = 64
	// ReplyPort is the UDP port that the FPGA's replies come from.
	ReplyPort = 0x8765
	// FirstQPN is the lowest number in the FPGA's pool.
	FirstQPN = 256
	// Immediate64 is the immediate data of every message that has one.
	Immediate64 = 12_345_678
	// AddressWrap is where the offsets of a start's messages return to the base.
	AddressWrap = 1 << 16
)

// ErrSize64 is a sentinel, because a bad datagram must not allocate.
var ErrSize64 = errors.New("control datagram is not 64 bytes long")

const (
	requestShift = 1
	ackValidBit  = 1 << 4
	replyShift   = 5
	codeMask     = 7

	immediateBit = 1 << 2
	writeBit     = 1 << 3
)

// Request is what a 64-byte datagram asks for. A reply repeats it.
type Request uint8

// The requests. The FPGA answers only open, RTS and close, and RTS spoils its later opens.
const (
	RequestNone Request = iota
	RequestOpen
	RequestInfo
	RequestRTS
	RequestClose
	RequestFetch
)

func (r Request) String() string {
	return codeName(uint8(r), "request", []string{"none", "open", "info", "rts", "close", "fetch"})
}

// Reply is the answer to a Request.
type Reply uint8

// The replies. In ReplyNoQP and ReplyNAK the FPGA's other fields are those of its previous reply.
const (
	ReplyNone  Reply = 0
	ReplyACK   Reply = 1
	ReplyNoQP  Reply = 2
	ReplyNAK   Reply = 3
	ReplyError Reply = 7
)

func (r Reply) String() string {
	return codeName(uint8(r), "reply", []string{"none", "ACK", "no QP", "NAK", ReplyError: "error"})
}

func codeName(code uint8, kind string, names []string) string {
	if int(code) < len(names) && names[code] != "" {
		return names[code]
	}
	return fmt.Sprintf("%s %d", kind, code)
}

// Endpoint is the loc or the rem block of a 64-byte datagram.
type Endpoint struct {
	QPN      bth.QPN
	PSN      bth.PSN
	RKey     uint32
	BaseAddr uint64
	IP       [4]byte
}

// Addr returns IP as an address.
func (e Endpoint) Addr() netip.Addr { return netip.AddrFrom4(e.IP) }

// Messages is the transfer part of a 64-byte datagram.
type Messages struct {
	WithImmediate bool
	Write         bool   // or else SEND
	Length        uint32 // of each
	Count         uint32
	Gap           uint32 // clock cycles before each
}

// Whole returns the messages that the FPGA sends: its parser rounds the length down to whole words.
func (m Messages) Whole() Messages {
	m.Length &^= 3
	return m
}

// Offset returns how far from the base address message k of a start is written.
func (m Messages) Offset(k uint32) uint64 {
	if m.Length > 1<<28 {
		return 0
	}
	return uint64(k) * uint64(m.Length) % AddressWrap
}

// Operation names the messages' kind, such as "SEND with immediate".
func (m Messages) Operation() string {
	name := "SEND"
	if m.Write {
		name = "WRITE"
	}
	if m.WithImmediate {
		name += " with immediate"
	}
	return name
}

// Datagram64 is a request or a reply, whether or not its valid bits are set.
type Datagram64 struct {
	QPValid  bool // qp_info_valid
	Request  Request
	AckValid bool // set in a reply
	Reply    Reply
	// Local is whoever sends this datagram, and Remote its addressee.
	Local, Remote Endpoint
	// ListenPort is where, at Local.IP, the reply is to go.
	ListenPort uint16

	TransferValid bool // txmeta_valid
	Start         bool // on the addressee's QP, Remote.QPN
	Messages      Messages
}

// Parse64 reads a UDP payload.
func Parse64(b []byte) (Datagram64, error) {
	if len(b) != Size64 {
		return Datagram64{}, ErrSize64
	}
	return Datagram64{
		QPValid:       b[0]&validBit != 0,
		Request:       Request(b[0] >> requestShift & codeMask),
		AckValid:      b[0]&ackValidBit != 0,
		Reply:         Reply(b[0] >> replyShift),
		Local:         parseEndpoint(b[1:]),
		Remote:        parseEndpoint(b[25:]),
		ListenPort:    binary.BigEndian.Uint16(b[49:]),
		TransferValid: b[51]&validBit != 0,
		Start:         b[51]&startBit != 0,
		Messages: Messages{
			WithImmediate: b[51]&immediateBit != 0,
			Write:         b[51]&writeBit != 0,
			Length:        binary.BigEndian.Uint32(b[52:]),
			Count:         binary.BigEndian.Uint32(b[56:]),
			Gap:           binary.BigEndian.Uint32(b[60:]),
		},
	}, nil
}

// parseEndpoint reads a block, from the pad byte before its QPN.
func parseEndpoint(b []byte) Endpoint {
	return Endpoint{
		QPN:      bth.QPN(uint24(b[1:])),
		PSN:      bth.PSN(uint24(b[5:])),
		RKey:     binary.BigEndian.Uint32(b[8:]),
		BaseAddr: binary.BigEndian.Uint64(b[12:]),
		IP:       [4]byte(b[20:]),
	}
}

// Append encodes the datagram after b.
func (d Datagram64) Append(b []byte) []byte {
	b = append(b, bit(d.QPValid, validBit)|byte(d.Request&codeMask)<<requestShift|bit(d.AckValid, ackValidBit)|byte(d.Reply)<<replyShift)
	b = d.Local.append(b)
	b = d.Remote.append(b)
	b = binary.BigEndian.AppendUint16(b, d.ListenPort)

	m := d.Messages
	b = append(b, bit(d.TransferValid, validBit)|bit(d.Start, startBit)|bit(m.WithImmediate, immediateBit)|bit(m.Write, writeBit))
	b = binary.BigEndian.AppendUint32(b, m.Length)
	b = binary.BigEndian.AppendUint32(b, m.Count)
	return binary.BigEndian.AppendUint32(b, m.Gap)
}

func (e Endpoint) append(b []byte) []byte {
	b = appendUint24(append(b, 0), uint32(e.QPN))
	b = appendUint24(append(b, 0), uint32(e.PSN))
	b = binary.BigEndian.AppendUint32(b, e.RKey)
	b = binary.BigEndian.AppendUint64(b, e.BaseAddr)
	return append(b, e.IP[:]...)
}

// Starts reports whether the transfer part begins messages.
func (d Datagram64) Starts() bool { return d.TransferValid && d.Start }

// ReplyTo returns where the reply to a request goes, whoever sent the request.
func (d Datagram64) ReplyTo() netip.AddrPort { return netip.AddrPortFrom(d.Local.Addr(), d.ListenPort) }

// String describes the valid parts on one line.
func (d Datagram64) String() string {
	var text string
	switch {
	case d.QPValid && d.AckValid:
		text = fmt.Sprintf("reply %v to %v: loc %v, rem %v", d.Reply, d.Request, d.Local, d.Remote)
	case d.QPValid && d.Request != RequestNone:
		text = fmt.Sprintf("request %v: loc %v, rem %v, listen_port=%d", d.Request, d.Local, d.Remote, d.ListenPort)
	case !d.TransferValid:
		return "no request and no transfer"
	}
	if !d.TransferValid {
		return text
	}
	if text != "" {
		text += "; "
	}
	verb, m := "transfer without start", d.Messages
	if d.Start {
		verb = "start"
	}
	return text + fmt.Sprintf("%s: %s rem_qpn=%d length=%d count=%d gap=%d", verb, m.Operation(), uint32(d.Remote.QPN), m.Length, m.Count, m.Gap)
}

func (e Endpoint) String() string {
	return fmt.Sprintf("ip=%v qpn=%d psn=%d r_key=%#x base_addr=%#x", e.Addr(), uint32(e.QPN), uint32(e.PSN), e.RKey, e.BaseAddr)
}
