package link

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

const (
	udpHeader         = 8
	udpChecksumOffset = 6
	offloadHeaderSize = 10
)

// offloadHeader is the struct virtio_net_hdr that precedes each frame on a packet socket.
type offloadHeader []byte

func (h offloadHeader) stride() int {
	if h[1] != unix.VIRTIO_NET_HDR_GSO_UDP_L4 {
		return 0
	}
	return int(binary.NativeEndian.Uint16(h[4:]))
}

func (h offloadHeader) describeSingle(size int) {
	clear(h[:offloadHeaderSize])
	// The kernel keeps this much in one piece, so that it need not gather the headers later.
	binary.NativeEndian.PutUint16(h[2:], uint16(min(size, 2*cacheLine)))
}

func (h offloadHeader) describeTrain(header, stride int) {
	h[0], h[1] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_UDP_L4
	binary.NativeEndian.PutUint16(h[2:], uint16(header))
	binary.NativeEndian.PutUint16(h[4:], uint16(stride))
	binary.NativeEndian.PutUint16(h[6:], uint16(header-udpHeader))
	binary.NativeEndian.PutUint16(h[8:], udpChecksumOffset)
}

// seedChecksum puts the sum of the pseudo-header in a train's UDP checksum. Whoever cuts the train
// finishes each packet's checksum from there.
func seedChecksum(train []byte, header int) {
	ip, udp := ethernetHeader, header-udpHeader
	if binary.BigEndian.Uint16(train[etherTypeOffset:]) == unix.ETH_P_8021Q {
		ip += tagSize
	}
	addresses := train[ip+12 : ip+20]
	if train[ip]>>4 == 6 {
		addresses = train[ip+8 : ip+40]
	}
	sum := uint32(unix.IPPROTO_UDP + len(train) - udp)
	for i := 0; i < len(addresses); i += 2 {
		sum += uint32(binary.BigEndian.Uint16(addresses[i:]))
	}
	sum = sum>>16 + sum&0xffff
	binary.BigEndian.PutUint16(train[udp+udpChecksumOffset:], uint16(sum>>16+sum))
}
