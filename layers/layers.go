// Package layers adds RoCEv2, RoCEv1, native InfiniBand, its connection manager and roced's control datagram
// to gopacket.
//
// Importing it registers UDP ports 4791, 17185 and 34661, EtherType 0x8915 and link type 247, so that
// [gopacket.NewPacket] finds the layers. Each is also a [gopacket.DecodingLayer] and a
// [gopacket.SerializableLayer]. They stack as follows:
//
//	RoCEv2      Ethernet, IPv4 or IPv6, UDP, BTH, payload
//	RoCEv1      Ethernet, GRH, BTH, payload
//	InfiniBand  LRH, GRH if routed, BTH, payload
//	CM          any of those, with CM for the payload
//	control     Ethernet, IPv4 or IPv6, UDP, Control or Control64
//
// [CheckICRC] verifies a decoded packet, and [Serialize] builds one with its lengths, pad and CRCs.
package layers

import (
	"errors"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
)

// Where the layers are found.
const (
	PortRoCEv2         base.UDPPort      = bth.Port
	PortControl        base.UDPPort      = datagram.Port
	PortControlReply   base.UDPPort      = datagram.ReplyPort
	EthernetTypeRoCEv1 base.EthernetType = 0x8915
	LinkTypeInfiniBand base.LinkType     = 247
)

// The layer types. Their numbers are in the range that gopacket leaves to applications.
var (
	LayerTypeBTH     = register(4791, "BTH", decode[BTH])
	LayerTypeGRH     = register(4792, "GRH", decode[GRH])
	LayerTypeLRH     = register(4793, "LRH", decode[LRH])
	LayerTypeControl = register(4794, "Control", control64Or(gopacket.DecodeFunc(decode[Control])))
	LayerTypeCM      = register(4795, "CM", decode[CM])
	// Any program may be given PortControlReply, so another length from there is plain payload.
	LayerTypeControl64 = register(4796, "Control64", control64Or(gopacket.DecodePayload))
)

// The reasons for which a packet is rejected. Errors wrap them and add the value found.
var (
	ErrLinkVersion      = errors.New("wrong link version")
	ErrNextHeader       = errors.New("wrong next header")
	ErrGRHVersion       = errors.New("wrong GRH version")
	ErrOpcode           = errors.New("unknown opcode")
	ErrTransportVersion = errors.New("wrong transport version")
	// ErrLength means that the packet's length on the wire does not fit its headers.
	ErrLength = errors.New("wrong length")
	// ErrTruncated means that the bytes needed were not captured.
	ErrTruncated = errors.New("truncated")
	ErrICRC      = errors.New("bad ICRC")
)

func init() {
	base.RegisterUDPPortLayerType(PortRoCEv2, LayerTypeBTH)
	base.RegisterUDPPortLayerType(PortControl, LayerTypeControl)
	base.RegisterUDPPortLayerType(PortControlReply, LayerTypeControl64)
	base.EthernetTypeMetadata[EthernetTypeRoCEv1] = base.EnumMetadata{DecodeWith: LayerTypeGRH, Name: "RoCEv1", LayerType: LayerTypeGRH}
	base.LinkTypeMetadata[LinkTypeInfiniBand] = base.EnumMetadata{DecodeWith: LayerTypeLRH, Name: "InfiniBand", LayerType: LayerTypeLRH}
}

type decodable[T any] interface {
	*T
	gopacket.Layer
	gopacket.DecodingLayer
}

func register(number int, name string, decoder gopacket.DecodeFunc) gopacket.LayerType {
	return gopacket.RegisterLayerType(number, gopacket.LayerTypeMetadata{Name: name, Decoder: decoder})
}

func decode[T any, L decodable[T]](data []byte, p gopacket.PacketBuilder) error {
	layer := L(new(T))
	if err := layer.DecodeFromBytes(data, p); err != nil {
		return err
	}
	p.AddLayer(layer)
	if network, ok := any(layer).(gopacket.NetworkLayer); ok {
		p.SetNetworkLayer(network)
	}
	return p.NextDecoder(layer.NextLayerType())
}

// cutShort reports whether an outer layer found fewer bytes than its length field gives. A BTH has no
// length of its own, and would otherwise take the last four bytes captured for the ICRC.
func cutShort(feedback gopacket.DecodeFeedback) bool {
	switch f := feedback.(type) {
	case *gopacket.DecodingLayerParser:
		return f.Truncated
	case gopacket.Packet:
		return f.Metadata().Truncated
	default:
		return false
	}
}

// split divides data into a header and the payload up to end, or as much of it as was captured.
func split(data []byte, header, end int, feedback gopacket.DecodeFeedback) base.BaseLayer {
	if end > len(data) {
		feedback.SetTruncated()
		end = len(data)
	}
	return base.BaseLayer{Contents: data[:header], Payload: data[header:end]}
}
