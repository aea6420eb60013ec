package link

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/frame"
)

const offloadHeaderSize = 10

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
	binary.NativeEndian.PutUint16(h[6:], uint16(header-frame.UDPSize))
	binary.NativeEndian.PutUint16(h[8:], frame.UDPChecksumAt)
}
