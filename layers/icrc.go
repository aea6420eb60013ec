package layers

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
)

var (
	errNoOuterLayers = errors.New("the ICRC needs IP and UDP, a GRH or an LRH before the BTH")
	errIPOptions     = errors.New("RoCEv2 allows neither IPv4 options nor IPv6 extension headers")
)

// CheckICRC verifies decoded layers, outermost first: CheckICRC(packet.Layers()...). It returns nil,
// ErrICRC or ErrTruncated, or another error if the layers are no packet for which an ICRC is defined.
func CheckICRC(stack ...gopacket.Layer) error {
	at := slices.IndexFunc(stack, func(l gopacket.Layer) bool { return l.LayerType() == LayerTypeBTH })
	if at < 1 {
		return errNoOuterLayers
	}
	transport := stack[at].(*BTH)
	if transport.Truncated {
		return ErrTruncated
	}
	carrier, headers := stack[at-1].LayerType(), stack[at-1].LayerContents()
	if carrier == base.LayerTypeUDP && at > 1 {
		headers = slices.Concat(stack[at-2].LayerContents(), headers)
	}
	want, err := icrcOf(carrier, headers, transport.covered)
	if err == nil && want != transport.ICRC {
		return ErrICRC
	}
	return err
}

// icrcWithin returns the ICRC that a serialised transport packet needs inside the outer layers. It
// serialises them ahead of their turn, since the ICRC covers their lengths.
func icrcWithin(outer []gopacket.SerializableLayer, packet []byte, opts gopacket.SerializeOptions) (uint32, error) {
	if len(outer) == 0 {
		return 0, fmt.Errorf("%w: use Serialize, or call SetOuterLayersForICRC", errNoOuterLayers)
	}
	carrier, covered := outer[len(outer)-1].LayerType(), 1
	if carrier == base.LayerTypeUDP {
		covered = min(2, len(outer))
	}
	scratch := gopacket.NewSerializeBuffer()
	opts.ComputeChecksums = false
	if err := gopacket.SerializeLayers(scratch, opts, append(slices.Clone(outer[len(outer)-covered:]), gopacket.Payload(packet))...); err != nil {
		return 0, err
	}
	headers := scratch.Bytes()[:len(scratch.Bytes())-len(packet)]
	if carrier == LayerTypeLRH {
		headers = headers[:lrhSize] // the VCRC follows the packet
	}
	return icrcOf(carrier, headers, packet[:len(packet)-icrc.Size])
}

// icrcOf covers the headers of the layer that carries the BTH (for UDP, the IP header too) and transport,
// which runs from the BTH to the end of the pad. What a switch or router may change counts as all ones.
func icrcOf(carrier gopacket.LayerType, headers, transport []byte) (uint32, error) {
	const ones = "\xff\xff\xff\xff\xff\xff\xff\xff"
	if len(transport) == 0 || len(headers) == 0 {
		return 0, errors.New("only decoded layers can be checked")
	}
	var masked []byte
	switch carrier {
	case base.LayerTypeUDP:
		if !plainIPAndUDP(headers) {
			return 0, errIPOptions
		}
		return icrc.Begin(headers, transport).Sum(), nil
	case LayerTypeGRH:
		masked = append([]byte(ones), headers...) // in place of the LRH, present or not
		grh := masked[lrhSize:]
		grh[0] |= 0x0F       // traffic class
		copy(grh[1:4], ones) // and flow label
		grh[7] = 0xFF        // hop limit
	case LayerTypeLRH:
		masked = slices.Clone(headers)
		masked[0] |= 0xF0 // virtual lane
	default:
		return 0, errNoOuterLayers
	}
	masked = append(append(masked, transport[:4]...), 0xFF) // FECN, BECN and reserved bits
	return crc32.Update(crc32.ChecksumIEEE(masked), crc32.IEEETable, transport[5:]), nil
}

func plainIPAndUDP(headers []byte) bool {
	if len(headers) == frame.IPv6Size+frame.UDPSize {
		return headers[0]>>4 == 6 && base.IPProtocol(headers[frame.IPv6ProtocolAt]) == base.IPProtocolUDP
	}
	return frame.Network(headers).IsIPv4() && headers[0] == frame.PlainIPv4
}
