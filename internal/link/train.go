package link

import (
	"encoding/binary"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/icrc"
)

// ipv4AndUDP is the length of the headers that a train of IPv4 packets shares, past Ethernet.
const ipv4AndUDP = 28

// HasFixedID reports whether all the packets of a received train had the first one's IPv4 ID. GRO merges
// those as it does packets whose IDs count up, and does not say which it did. The ICRC covers the ID, so the first
// undamaged packet after the first tells. network is the train's IP and UDP headers, with the first ID.
func HasFixedID(network, payload []byte, stride int) bool {
	if len(network) != ipv4AndUDP {
		return false
	}
	be, headers := binary.BigEndian, [ipv4AndUDP]byte(network)
	firstID := be.Uint16(headers[4:])
	for index := 1; index*stride < len(payload); index++ {
		packet := payload[index*stride : min((index+1)*stride, len(payload))]
		end := len(packet) - bth.ICRCSize
		if end < bth.Size {
			break
		}
		be.PutUint16(headers[2:], uint16(len(headers)+len(packet)))
		be.PutUint16(headers[len(headers)-4:], uint16(udpHeader+len(packet)))
		for _, id := range [...]uint16{firstID + uint16(index), firstID} {
			be.PutUint16(headers[4:], id)
			if icrc.Begin(headers[:], packet[:end]).Sum() == binary.LittleEndian.Uint32(packet[end:]) {
				return id == firstID
			}
		}
	}
	return false
}
