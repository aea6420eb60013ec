package decode

import "fmt"

// linkType is a LINKTYPE_ number of pcap and pcapng.
type linkType uint16

// An unwrapper finds a frame's first header.
type unwrapper func(frame []byte) (header, []byte)

var unwrappers = map[linkType]unwrapper{
	0:   loopback,
	1:   startsWith(ethernetHeader),
	101: rawIP,
	113: linuxCooked(16, 14, 2),
	197: endaceRecord,
	228: rawIP,
	229: rawIP,
	247: startsWith(lrhHeader),
	276: linuxCooked(20, 0, 8),
}

func (l linkType) supported() bool { return unwrappers[l] != nil }

func (l linkType) unsupported() error {
	return fmt.Errorf("link type %d is not supported: capture Ethernet, Linux cooked, raw IP, ERF or InfiniBand frames", l)
}

func startsWith(first header) unwrapper {
	return func(frame []byte) (header, []byte) { return first, frame }
}

func rawIP(frame []byte) (header, []byte) {
	switch {
	case len(frame) == 0:
		return cutShort, nil
	case frame[0]>>4 == 4:
		return ipv4Header, frame
	case frame[0]>>4 == 6:
		return ipv6Header, frame
	default:
		return otherTraffic, nil
	}
}

// loopback skips BSD's address family, whose numbers differ from system to system.
func loopback(frame []byte) (header, []byte) { return rawIP(frame[min(4, len(frame)):]) }

// linuxCooked unwraps either version of the header that "tcpdump -i any" writes.
func linuxCooked(size, etherTypeAt, deviceTypeAt int) unwrapper {
	const greOverIPv4, greOverIPv6 = 778, 823
	return func(frame []byte) (header, []byte) {
		next, rest := typed(frame, size, etherTypeAt)
		if next == cutShort {
			return cutShort, nil
		}
		if device := be.Uint16(frame[deviceTypeAt:]); device == greOverIPv4 || device == greOverIPv6 {
			if inner, payload := grePayload(next, rest); inner != unknownTunnel {
				return inner, payload
			}
		}
		return next, rest
	}
}

// endaceRecord unwraps ERF, in which ibdump stores InfiniBand.
func endaceRecord(frame []byte) (header, []byte) {
	const (
		headerSize, typeAt, extensionSize = 16, 8, 8
		moreHeaders                       = 0x80
		ethernet, ethernetPad, infiniBand = 2, 2, 21
	)
	if len(frame) < headerSize {
		return cutShort, nil
	}
	kind, rest := frame[typeAt], frame[headerSize:]
	for last := kind; last&moreHeaders != 0; last, rest = rest[0], rest[extensionSize:] {
		if len(rest) < extensionSize {
			return cutShort, nil
		}
	}
	kind &^= moreHeaders
	switch {
	case kind == infiniBand:
		return lrhHeader, rest
	case kind == ethernet && len(rest) >= ethernetPad:
		return ethernetHeader, rest[ethernetPad:]
	default:
		return otherTraffic, nil
	}
}
