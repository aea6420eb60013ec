package icrc

import "encoding/binary"

// beginMasked is Begin for any kernel: it folds a masked copy of the headers. The copy is made in whole
// words, because a load that spans several fresh stores stalls.
func beginMasked(network, headers []byte) State {
	const (
		ipv4TOS            = 0xff << 8
		ipv4TTLAndChecksum = 0xffff00ff
		ipv6ClassAndLabel  = 0xffffff0f
		ipv6HopLimit       = 0xff << 56
		udpChecksum        = 0xffff << 48
		bthCongestion      = 0xff << 32
	)
	le := binary.LittleEndian
	var masked [ipv6NetworkSize + bthSize]byte
	udp := le.Uint64(network[len(network)-udpSize:]) | udpChecksum
	bth, psn := le.Uint64(headers)|bthCongestion, le.Uint32(headers[8:])
	if len(network) == ipv4NetworkSize {
		le.PutUint64(masked[0:], le.Uint64(network)|ipv4TOS)
		le.PutUint64(masked[8:], le.Uint64(network[8:])|ipv4TTLAndChecksum)
		le.PutUint64(masked[16:], uint64(le.Uint32(network[16:]))|udp<<32)
		le.PutUint64(masked[24:], udp>>32|bth<<32)
		le.PutUint64(masked[32:], bth>>32|uint64(psn)<<32)
	} else {
		le.PutUint64(masked[0:], le.Uint64(network)|ipv6ClassAndLabel|ipv6HopLimit)
		copy(masked[8:40], network[8:40])
		le.PutUint64(masked[40:], udp)
		le.PutUint64(masked[48:], bth)
		le.PutUint32(masked[56:], psn)
	}
	s := update(afterPrefix, masked[:len(network)+bthSize])
	if len(headers) == bthSize {
		return s
	}
	return update(s, headers[bthSize:])
}
