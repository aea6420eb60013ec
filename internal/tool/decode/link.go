package decode

import (
	"encoding/binary"
	"fmt"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/layers"
)

// linkType is a LINKTYPE_ number of pcap and pcapng.
type linkType uint16

// An unwrapper finds a frame's first layer, or returns gopacket.LayerTypeZero.
type unwrapper func(frame []byte) (gopacket.LayerType, []byte)

var unwrappers = map[linkType]unwrapper{
	0:   startsWith(base.LayerTypeLoopback),
	1:   startsWith(base.LayerTypeEthernet),
	101: rawIP,
	113: linuxCooked(16, 14),
	197: endaceRecord,
	228: rawIP,
	229: rawIP,
	247: startsWith(layers.LayerTypeLRH),
	276: linuxCooked(20, 0),
}

func (l linkType) supported() bool { return unwrappers[l] != nil }

func (l linkType) unsupported() error {
	return fmt.Errorf("link type %d is not supported: capture Ethernet, Linux cooked, raw IP, ERF or InfiniBand frames", l)
}

func startsWith(first gopacket.LayerType) unwrapper {
	return func(frame []byte) (gopacket.LayerType, []byte) { return first, frame }
}

func rawIP(frame []byte) (gopacket.LayerType, []byte) {
	if len(frame) > 0 && frame[0]>>4 == 6 {
		return base.LayerTypeIPv6, frame
	}
	return base.LayerTypeIPv4, frame
}

// linuxCooked unwraps either version of the header that "tcpdump -i any" writes.
func linuxCooked(size, etherTypeAt int) unwrapper {
	return func(frame []byte) (gopacket.LayerType, []byte) {
		if len(frame) < size {
			return gopacket.LayerTypeZero, nil
		}
		return base.EthernetType(binary.BigEndian.Uint16(frame[etherTypeAt:])).LayerType(), frame[size:]
	}
}

// endaceRecord unwraps ERF, in which ibdump stores InfiniBand.
func endaceRecord(frame []byte) (gopacket.LayerType, []byte) {
	const (
		headerSize, typeAt, extensionSize = 16, 8, 8
		moreHeaders                       = 0x80
		ethernet, ethernetPad, infiniBand = 2, 2, 21
	)
	if len(frame) < headerSize {
		return gopacket.LayerTypeZero, nil
	}
	kind, rest := frame[typeAt], frame[headerSize:]
	for last := kind; last&moreHeaders != 0; last, rest = rest[0], rest[extensionSize:] {
		if len(rest) < extensionSize {
			return gopacket.LayerTypeZero, nil
		}
	}
	kind &^= moreHeaders
	switch {
	case kind == infiniBand:
		return layers.LayerTypeLRH, rest
	case kind == ethernet && len(rest) >= ethernetPad:
		return base.LayerTypeEthernet, rest[ethernetPad:]
	default:
		return gopacket.LayerTypeZero, nil
	}
}
