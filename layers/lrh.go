package layers

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"
)

// The values of an LRH's NextHeader that lead to a BTH. 0 and 1 are raw packets, which are rejected.
const (
	LRHNextHeaderBTH = 2
	LRHNextHeaderGRH = 3
)

const (
	lrhSize  = 8
	vcrcSize = 2
	wordSize = 4
)

// LRH is native InfiniBand's Local Route Header, with the variant CRC that ends the packet.
type LRH struct {
	base.BaseLayer
	VirtualLane  uint8
	LinkVersion  uint8
	ServiceLevel uint8
	NextHeader   uint8
	DestLID      uint16
	PacketLength uint16 // in words of four bytes, from the LRH to the end of the ICRC
	SourceLID    uint16
	// VCRC is the CRC-16 as a number, or zero if it was not captured. Decoding does not check it.
	VCRC uint16
}

// LayerType returns LayerTypeLRH.
func (*LRH) LayerType() gopacket.LayerType { return LayerTypeLRH }

// CanDecode returns LayerTypeLRH.
func (*LRH) CanDecode() gopacket.LayerClass { return LayerTypeLRH }

// NextLayerType returns LayerTypeGRH or LayerTypeBTH.
func (l *LRH) NextLayerType() gopacket.LayerType {
	if l.NextHeader == LRHNextHeaderGRH {
		return LayerTypeGRH
	}
	return LayerTypeBTH
}

// DecodeFromBytes reads the header, and ends the payload where PacketLength says.
func (l *LRH) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	if len(data) < lrhSize {
		feedback.SetTruncated()
		return fmt.Errorf("%w within the LRH", ErrTruncated)
	}
	*l = LRH{
		VirtualLane:  data[0] >> 4,
		LinkVersion:  data[0] & 0x0F,
		ServiceLevel: data[1] >> 4,
		NextHeader:   data[1] & 3,
		DestLID:      binary.BigEndian.Uint16(data[2:]),
		PacketLength: binary.BigEndian.Uint16(data[4:]) & (1<<11 - 1),
		SourceLID:    binary.BigEndian.Uint16(data[6:]),
	}
	end := int(l.PacketLength) * wordSize
	switch {
	case l.LinkVersion != 0:
		return fmt.Errorf("%w %d, want 0", ErrLinkVersion, l.LinkVersion)
	case l.NextHeader < LRHNextHeaderBTH:
		return fmt.Errorf("%w %d in the LRH, want 2 (BTH) or 3 (GRH)", ErrNextHeader, l.NextHeader)
	case end <= lrhSize:
		return fmt.Errorf("%w: the LRH gives the packet %d bytes", ErrLength, end)
	}
	l.BaseLayer = split(data, lrhSize, end, feedback)
	if len(data) >= end+vcrcSize {
		l.VCRC = binary.LittleEndian.Uint16(data[end:])
	}
	return nil
}

// SerializeTo writes the header and the VCRC. FixLengths sets PacketLength, and fills in NextHeader if it
// is zero. ComputeChecksums sets VCRC.
func (l *LRH) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	words := int(l.PacketLength)
	if opts.FixLengths {
		words = (lrhSize + len(b.Bytes())) / wordSize
		if l.NextHeader == 0 {
			l.NextHeader = LRHNextHeaderBTH
			if slices.Contains(b.Layers(), LayerTypeGRH) {
				l.NextHeader = LRHNextHeaderGRH
			}
		}
	}
	if err := errors.Join(
		fits("LRH.VirtualLane", l.VirtualLane, 4), fits("LRH.LinkVersion", l.LinkVersion, 4),
		fits("LRH.ServiceLevel", l.ServiceLevel, 4), fits("LRH.NextHeader", l.NextHeader, 2),
		fits("LRH.PacketLength", words, 11),
	); err != nil {
		return err
	}
	l.PacketLength = uint16(words)
	header := []byte{l.VirtualLane<<4 | l.LinkVersion, l.ServiceLevel<<4 | l.NextHeader}
	for _, field := range []uint16{l.DestLID, l.PacketLength, l.SourceLID} {
		header = binary.BigEndian.AppendUint16(header, field)
	}
	if err := prepend(b, header); err != nil {
		return err
	}
	if opts.ComputeChecksums {
		l.VCRC = vcrc(b.Bytes())
	}
	trailer, err := b.AppendBytes(vcrcSize)
	if err != nil {
		return err
	}
	binary.LittleEndian.PutUint16(trailer, l.VCRC)
	return nil
}

// vcrc is the CRC-16 of polynomial 0x100B, with the ICRC's bit order, seed and final inversion.
func vcrc(packet []byte) uint16 {
	const reflectedPolynomial = 0xD008
	crc := ^uint16(0)
	for _, b := range packet {
		crc ^= uint16(b)
		for range 8 {
			crc = crc>>1 ^ (crc&1)*reflectedPolynomial
		}
	}
	return ^crc
}
