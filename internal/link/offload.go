package link

import (
	"encoding/binary"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/frame"
)

const (
	offloadHeaderSize = 10
	// recordLead goes before an offload header that the kernel copies to or from, and puts an IPv4 frame's UDP payload
	// at the start of a cache line. The kernel has that payload at the start of a page, and on Zen 3 its copy is 16
	// times slower if the destination is 1 to 31 bytes past the source, modulo 4096.
	recordLead = cacheLine - offloadHeaderSize - frame.EthernetSize - frame.IPv4Size - frame.UDPSize

	// mostLinearPayload keeps the kernel's buffer for a train's headers small.
	mostLinearPayload = 1024
	// largestBlock is the most pages that the kernel allocates at once for a frame (PAGE_ALLOC_COSTLY_ORDER).
	largestBlock = 8
)

var pageSize = os.Getpagesize()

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

func (h offloadHeader) describeTrain(size, header, stride int) {
	h[0], h[1] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, unix.VIRTIO_NET_HDR_GSO_UDP_L4
	binary.NativeEndian.PutUint16(h[2:], uint16(header+linearPayload(size-header, pageSize)))
	binary.NativeEndian.PutUint16(h[4:], uint16(stride))
	binary.NativeEndian.PutUint16(h[6:], uint16(header-frame.UDPSize))
	binary.NativeEndian.PutUint16(h[8:], frame.UDPChecksumAt)
}

// linearPayload returns how much of a train's payload the kernel should keep with the headers. For the rest it
// allocates and clears blocks of pages, so a few bytes past the last whole page may cost a block of their own.
func linearPayload(payload, pageSize int) int {
	pages, rest := payload/pageSize, payload%pageSize
	if pages == 0 || rest > mostLinearPayload || blocks(pages) > blocks(pages+1) {
		return 0
	}
	return (rest + cacheLine - 1) &^ (cacheLine - 1) // see recordLead
}

func blocks(pages int) int { return pages/largestBlock + bits.OnesCount(uint(pages%largestBlock)) }
