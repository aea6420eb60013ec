package layers

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"
)

// The only values that a GRH's Version and NextHeader may have.
const (
	GRHVersion       = 6
	GRHNextHeaderBTH = 0x1B
)

const grhSize = 40

// GRH is the Global Route Header of RoCEv1 and of routed InfiniBand. It has the layout of an IPv6 header.
type GRH struct {
	base.BaseLayer
	Version       uint8
	TrafficClass  uint8
	FlowLabel     uint32
	PayloadLength uint16 // from the BTH to the end of the ICRC
	NextHeader    uint8
	HopLimit      uint8
	SourceGID     netip.Addr
	DestGID       netip.Addr
}

// LayerType returns LayerTypeGRH.
func (*GRH) LayerType() gopacket.LayerType { return LayerTypeGRH }

// CanDecode returns LayerTypeGRH.
func (*GRH) CanDecode() gopacket.LayerClass { return LayerTypeGRH }

// NextLayerType returns LayerTypeBTH.
func (*GRH) NextLayerType() gopacket.LayerType { return LayerTypeBTH }

// NetworkFlow returns the two GIDs as IPv6 endpoints.
func (g *GRH) NetworkFlow() gopacket.Flow {
	source, dest := g.SourceGID.As16(), g.DestGID.As16()
	return gopacket.NewFlow(base.EndpointIPv6, source[:], dest[:])
}

// DecodeFromBytes reads the header, and ends the payload where PayloadLength says.
func (g *GRH) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	if len(data) < grhSize {
		feedback.SetTruncated()
		return fmt.Errorf("%w within the GRH", ErrTruncated)
	}
	first := binary.BigEndian.Uint32(data)
	*g = GRH{
		Version:       uint8(first >> 28),
		TrafficClass:  uint8(first >> 20),
		FlowLabel:     first & (1<<20 - 1),
		PayloadLength: binary.BigEndian.Uint16(data[4:]),
		NextHeader:    data[6],
		HopLimit:      data[7],
		SourceGID:     netip.AddrFrom16([16]byte(data[8:])),
		DestGID:       netip.AddrFrom16([16]byte(data[24:])),
	}
	if g.Version != GRHVersion {
		return fmt.Errorf("%w %d, want %d", ErrGRHVersion, g.Version, GRHVersion)
	}
	if g.NextHeader != GRHNextHeaderBTH {
		return fmt.Errorf("%w 0x%02x in the GRH, want 0x%02x", ErrNextHeader, g.NextHeader, GRHNextHeaderBTH)
	}
	g.BaseLayer = split(data, grhSize, grhSize+int(g.PayloadLength), feedback)
	return nil
}

// SerializeTo writes the header. FixLengths sets PayloadLength, and fills in Version and NextHeader if
// they are zero.
func (g *GRH) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	if opts.FixLengths {
		if err := fits("GRH.PayloadLength", len(b.Bytes()), 16); err != nil {
			return err
		}
		g.PayloadLength = uint16(len(b.Bytes()))
		g.Version, g.NextHeader = cmp.Or(g.Version, GRHVersion), cmp.Or(g.NextHeader, GRHNextHeaderBTH)
	}
	if err := errors.Join(fits("GRH.Version", g.Version, 4), fits("GRH.FlowLabel", g.FlowLabel, 20)); err != nil {
		return err
	}
	header := binary.BigEndian.AppendUint32(nil, uint32(g.Version)<<28|uint32(g.TrafficClass)<<20|g.FlowLabel)
	header = append(binary.BigEndian.AppendUint16(header, g.PayloadLength), g.NextHeader, g.HopLimit)
	source, dest := g.SourceGID.As16(), g.DestGID.As16()
	return prepend(b, slices.Concat(header, source[:], dest[:]))
}
