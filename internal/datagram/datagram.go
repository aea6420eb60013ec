// Package datagram reads and writes the 44-byte control datagram, and keeps the registers that it sets,
// bit for bit as the FPGA's udp_RoCE_connection_manager_64 does. It also reads and writes the 64-byte
// format of later designs. It validates nothing but the length.
package datagram

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/roced/roced/internal/bth"
)

const (
	// Port is the UDP port that control datagrams go to.
	Port = 0x4321
	// Size is the only payload length that is accepted.
	Size = 44
	// Immediate is the immediate data of a transfer whose write_type is 1.
	Immediate = 0xDEADBEEF
)

// Sentinels, because a bad datagram must not allocate.
var (
	ErrSize        = errors.New("control datagram is not 44 bytes long")
	ErrNewerFormat = errors.New("control datagram is 64 bytes long: the newer format, not the 44-byte one")
)

const (
	validBit     = 1 << 0
	startBit     = 1 << 1
	writeTypeBit = 1 << 2
)

// QPInfo names the two ends of a connection. "Remote" is the end that receives the data.
type QPInfo struct {
	RemoteQPN bth.QPN // rem_qpn
	LocalQPN  bth.QPN // loc_qpn
	RemotePSN bth.PSN // rem_psn
	LocalPSN  bth.PSN // loc_psn
	RKey      uint32  // r_key
	BaseAddr  uint64  // rem_base_addr
}

// Transfer describes one WRITE.
type Transfer struct {
	WithImmediate bool    // write_type
	RemoteIP      [4]byte // rem_ip
	Offset        uint64  // rem_addr_offset
	Length        uint32  // dma_length
	UDPPort       uint16  // rem_udp_port
}

// Destination returns rem_ip as an address.
func (t Transfer) Destination() netip.Addr { return netip.AddrFrom4(t.RemoteIP) }

// Datagram is what the wire holds, whether or not a group's valid bit is set.
type Datagram struct {
	QPValid       bool // qp_info_valid
	QP            QPInfo
	TransferValid bool // txmeta_valid
	Start         bool
	Transfer      Transfer
}

// Parse reads a UDP payload.
func Parse(b []byte) (Datagram, error) {
	if len(b) == Size64 {
		return Datagram{}, ErrNewerFormat
	}
	if len(b) != Size {
		return Datagram{}, ErrSize
	}
	return Datagram{
		QPValid: b[0]&validBit != 0,
		QP: QPInfo{
			RemoteQPN: bth.QPN(uint24(b[1:])),
			LocalQPN:  bth.QPN(uint24(b[4:])),
			RemotePSN: bth.PSN(uint24(b[7:])),
			LocalPSN:  bth.PSN(uint24(b[10:])),
			RKey:      binary.BigEndian.Uint32(b[13:]),
			BaseAddr:  binary.BigEndian.Uint64(b[17:]),
		},
		TransferValid: b[25]&validBit != 0,
		Start:         b[25]&startBit != 0,
		Transfer: Transfer{
			WithImmediate: b[25]&writeTypeBit != 0,
			RemoteIP:      [4]byte(b[26:]),
			Offset:        binary.BigEndian.Uint64(b[30:]),
			Length:        binary.BigEndian.Uint32(b[38:]),
			UDPPort:       binary.BigEndian.Uint16(b[42:]),
		},
	}, nil
}

// Append encodes the datagram after b.
func (d Datagram) Append(b []byte) []byte {
	b = append(b, bit(d.QPValid, validBit))
	b = appendUint24(b, uint32(d.QP.RemoteQPN))
	b = appendUint24(b, uint32(d.QP.LocalQPN))
	b = appendUint24(b, uint32(d.QP.RemotePSN))
	b = appendUint24(b, uint32(d.QP.LocalPSN))
	b = binary.BigEndian.AppendUint32(b, d.QP.RKey)
	b = binary.BigEndian.AppendUint64(b, d.QP.BaseAddr)

	b = append(b, bit(d.TransferValid, validBit)|bit(d.Start, startBit)|bit(d.Transfer.WithImmediate, writeTypeBit))
	b = append(b, d.Transfer.RemoteIP[:]...)
	b = binary.BigEndian.AppendUint64(b, d.Transfer.Offset)
	b = binary.BigEndian.AppendUint32(b, d.Transfer.Length)
	return binary.BigEndian.AppendUint16(b, d.Transfer.UDPPort)
}

func uint24(b []byte) uint32 { return uint32(b[0])<<16 | uint32(b[1])<<8 | uint32(b[2]) }

func appendUint24(b []byte, v uint32) []byte { return append(b, byte(v>>16), byte(v>>8), byte(v)) }

func bit(set bool, mask byte) byte {
	if set {
		return mask
	}
	return 0
}
