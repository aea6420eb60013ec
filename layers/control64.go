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

// The values of Control64.Request that the FPGA answers.
const (
	ControlOpen  uint8 = 1
	ControlRTS   uint8 = 3
	ControlClose uint8 = 4
)

// The values of Control64.Reply.
const (
	ControlACK   uint8 = 1
	ControlNoQP  uint8 = 2
	ControlNAK   uint8 = 3
	ControlError uint8 = 7
)

// ControlEndpoint is the loc or the rem block of a Control64.
type ControlEndpoint struct {
	QPN      uint32
	PSN      uint32
	RKey     uint32
	BaseAddr uint64
	IP       netip.Addr // IPv4; the zero Addr is written as 0.0.0.0
}

// Control64 is a request or a reply in the 64-byte control datagram. Its fields hold what the wire holds,
// whether or not their part is valid.
//
// [gopacket.NewPacket] tells it from Control by its length. A [gopacket.DecodingLayerParser] goes by the
// port alone, so there pass a 64-byte UDP payload to DecodeFromBytes.
type Control64 struct {
	base.BaseLayer

	QPValid    bool // qp_info_valid
	Request    uint8
	AckValid   bool // ack_valid
	Reply      uint8
	Local      ControlEndpoint // whoever sends this datagram
	Remote     ControlEndpoint // its addressee
	ListenPort uint16          // listen_port

	TransferValid bool // txmeta_valid
	Start         bool
	WithImmediate bool
	Write         bool   // or else SEND
	Length        uint32 // of each message
	Count         uint32
	Gap           uint32 // in clock cycles
}

// LayerType returns LayerTypeControl64.
func (*Control64) LayerType() gopacket.LayerType { return LayerTypeControl64 }

// CanDecode returns LayerTypeControl64.
func (*Control64) CanDecode() gopacket.LayerClass { return LayerTypeControl64 }

// NextLayerType returns gopacket.LayerTypeZero: nothing follows.
func (*Control64) NextLayerType() gopacket.LayerType { return gopacket.LayerTypeZero }

// DecodeFromBytes reads a UDP payload of exactly 64 bytes.
func (c *Control64) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	if cutShort(feedback) {
		return fmt.Errorf("%w within the control datagram", ErrTruncated)
	}
	d, err := datagram.Parse64(data)
	if err != nil {
		return fmt.Errorf("%w %d: %w", ErrLength, len(data), err)
	}
	m := d.Messages
	*c = Control64{
		BaseLayer: base.BaseLayer{Contents: data},

		QPValid: d.QPValid, Request: uint8(d.Request), AckValid: d.AckValid, Reply: uint8(d.Reply),
		Local: controlEndpoint(d.Local), Remote: controlEndpoint(d.Remote), ListenPort: d.ListenPort,

		TransferValid: d.TransferValid, Start: d.Start,
		WithImmediate: m.WithImmediate, Write: m.Write, Length: m.Length, Count: m.Count, Gap: m.Gap,
	}
	return nil
}

func controlEndpoint(e datagram.Endpoint) ControlEndpoint {
	return ControlEndpoint{QPN: uint32(e.QPN), PSN: uint32(e.PSN), RKey: e.RKey, BaseAddr: e.BaseAddr, IP: e.Addr()}
}

// SerializeTo writes the datagram.
func (c *Control64) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	local, localErr := c.Local.onWire("Control64.Local")
	remote, remoteErr := c.Remote.onWire("Control64.Remote")
	if err := errors.Join(localErr, remoteErr, fits("Control64.Request", uint32(c.Request), 3), fits("Control64.Reply", uint32(c.Reply), 3)); err != nil {
		return err
	}
	return prepend(b, datagram.Datagram64{
		QPValid: c.QPValid, Request: datagram.Request(c.Request), AckValid: c.AckValid, Reply: datagram.Reply(c.Reply),
		Local: local, Remote: remote, ListenPort: c.ListenPort,
		TransferValid: c.TransferValid, Start: c.Start,
		Messages: datagram.Messages{WithImmediate: c.WithImmediate, Write: c.Write, Length: c.Length, Count: c.Count, Gap: c.Gap},
	}.Append(nil))
}

func (e ControlEndpoint) onWire(name string) (datagram.Endpoint, error) {
	wire := datagram.Endpoint{QPN: bth.QPN(e.QPN), PSN: bth.PSN(e.PSN), RKey: e.RKey, BaseAddr: e.BaseAddr}
	if e.IP.IsValid() {
		if !e.IP.Unmap().Is4() {
			return wire, fmt.Errorf("%s.IP %s is not IPv4", name, e.IP)
		}
		wire.IP = e.IP.As4()
	}
	return wire, errors.Join(fits(name+".QPN", e.QPN, 24), fits(name+".PSN", e.PSN, 24))
}

// control64Or decodes a payload of 64 bytes as a Control64, and leaves the rest to another decoder.
func control64Or(other gopacket.Decoder) gopacket.DecodeFunc {
	return func(data []byte, p gopacket.PacketBuilder) error {
		if len(data) == datagram.Size64 {
			return decode[Control64](data, p)
		}
		return other.Decode(data, p)
	}
}
