package layers

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
)

// Control is the 44-byte datagram that starts an RDMA WRITE. Its fields hold what the wire holds, whether
// or not their group is valid. "Remote" is the end that receives the data.
type Control struct {
	base.BaseLayer

	QPValid   bool   // qp_info_valid
	RemoteQPN uint32 // rem_qpn
	LocalQPN  uint32 // loc_qpn
	RemotePSN uint32 // rem_psn
	LocalPSN  uint32 // loc_psn
	RKey      uint32 // r_key
	BaseAddr  uint64 // rem_base_addr

	TransferValid bool       // txmeta_valid
	Start         bool       // start
	WithImmediate bool       // write_type
	RemoteIP      netip.Addr // rem_ip: IPv4; the zero Addr is written as 0.0.0.0
	Offset        uint64     // rem_addr_offset; a receiver clears bit 48
	Length        uint32     // dma_length
	UDPPort       uint16     // rem_udp_port
}

// LayerType returns LayerTypeControl.
func (*Control) LayerType() gopacket.LayerType { return LayerTypeControl }

// CanDecode returns LayerTypeControl.
func (*Control) CanDecode() gopacket.LayerClass { return LayerTypeControl }

// NextLayerType returns gopacket.LayerTypeZero: nothing follows.
func (*Control) NextLayerType() gopacket.LayerType { return gopacket.LayerTypeZero }

// DecodeFromBytes reads a UDP payload of exactly 44 bytes.
func (c *Control) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	if cutShort(feedback) {
		return fmt.Errorf("%w within the control datagram", ErrTruncated)
	}
	d, err := datagram.Parse(data)
	if err != nil {
		return fmt.Errorf("%w %d: %w", ErrLength, len(data), err)
	}
	*c = Control{
		BaseLayer: base.BaseLayer{Contents: data},

		QPValid:   d.QPValid,
		RemoteQPN: uint32(d.QP.RemoteQPN),
		LocalQPN:  uint32(d.QP.LocalQPN),
		RemotePSN: uint32(d.QP.RemotePSN),
		LocalPSN:  uint32(d.QP.LocalPSN),
		RKey:      d.QP.RKey,
		BaseAddr:  d.QP.BaseAddr,

		TransferValid: d.TransferValid,
		Start:         d.Start,
		WithImmediate: d.Transfer.WithImmediate,
		RemoteIP:      d.Transfer.Destination(),
		Offset:        d.Transfer.Offset,
		Length:        d.Transfer.Length,
		UDPPort:       d.Transfer.UDPPort,
	}
	return nil
}

// SerializeTo writes the datagram.
func (c *Control) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	if err := errors.Join(
		fits("Control.RemoteQPN", c.RemoteQPN, 24), fits("Control.LocalQPN", c.LocalQPN, 24),
		fits("Control.RemotePSN", c.RemotePSN, 24), fits("Control.LocalPSN", c.LocalPSN, 24),
	); err != nil {
		return err
	}
	d := datagram.Datagram{
		QPValid: c.QPValid,
		QP: datagram.QPInfo{
			RemoteQPN: bth.QPN(c.RemoteQPN), LocalQPN: bth.QPN(c.LocalQPN),
			RemotePSN: bth.PSN(c.RemotePSN), LocalPSN: bth.PSN(c.LocalPSN),
			RKey: c.RKey, BaseAddr: c.BaseAddr,
		},
		TransferValid: c.TransferValid,
		Start:         c.Start,
		Transfer:      datagram.Transfer{WithImmediate: c.WithImmediate, Offset: c.Offset, Length: c.Length, UDPPort: c.UDPPort},
	}
	if c.RemoteIP.IsValid() {
		if !c.RemoteIP.Unmap().Is4() {
			return fmt.Errorf("Control.RemoteIP %s is not IPv4", c.RemoteIP)
		}
		d.Transfer.RemoteIP = c.RemoteIP.As4()
	}
	return prepend(b, d.Append(nil))
}
