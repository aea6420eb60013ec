package layers

import (
	"fmt"
	"slices"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/frame"
)

// Serialize builds a packet from its layers, outermost first. It computes every length, the pad, the ICRC,
// the VCRC and the checksums, and stores them in the layers. RoCEv2's UDP checksum is zero, as NICs send it.
func Serialize(stack ...gopacket.SerializableLayer) ([]byte, error) {
	stack = slices.Clone(stack)
	var network gopacket.NetworkLayer
	for i, layer := range stack {
		switch layer := layer.(type) {
		case gopacket.NetworkLayer:
			network = layer
		case *base.UDP:
			if i+1 < len(stack) && stack[i+1].LayerType() == LayerTypeBTH {
				stack[i] = uncheckedUDP{layer}
			} else if network != nil {
				if err := layer.SetNetworkLayerForChecksum(network); err != nil {
					return nil, err
				}
			}
		case *BTH:
			layer.SetOuterLayersForICRC(stack[max(0, i-2):i]...)
		}
	}
	b := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(b, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...); err != nil {
		return nil, err
	}
	return b.Bytes(), nil
}

// uncheckedUDP is serialised with checksum zero.
type uncheckedUDP struct{ *base.UDP }

func (u uncheckedUDP) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	if err := fits("the IP length", frame.IPv4Size+frame.UDPSize+len(b.Bytes()), 16); err != nil {
		return err
	}
	u.Checksum, opts.ComputeChecksums = 0, false
	return u.UDP.SerializeTo(b, opts)
}

func prepend(b gopacket.SerializeBuffer, header []byte) error {
	room, err := b.PrependBytes(len(header))
	copy(room, header)
	return err
}

// fits refuses a value that its field would silently cut.
func fits[T uint8 | uint32 | int](field string, value T, bits int) error {
	if uint64(value)>>bits != 0 {
		return fmt.Errorf("%s is %d, which does not fit in %d bits", field, value, bits)
	}
	return nil
}
