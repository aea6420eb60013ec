package frame

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/icrc"
)

// Train is the payloads of UDP packets that share one copy of their headers, as in GSO and GRO.
type Train struct {
	Payload []byte
	Stride  int // the length of each, above zero; only the last may be shorter
	FirstID uint16
	FixedID bool // every packet has the first one's IPv4 ID; otherwise they count up
}

// Count returns the number of packets.
func (t *Train) Count() int { return (len(t.Payload) + t.Stride - 1) / t.Stride }

// Packets returns the UDP payloads from one index, which is below Count, up to another.
func (t *Train) Packets(from, to int) []byte {
	return t.Payload[from*t.Stride : min(to*t.Stride, len(t.Payload))]
}

// IDOffset returns how far a packet's IPv4 ID is from that of the packet so many places before it.
func (t *Train) IDOffset(places int) uint16 {
	if t.FixedID {
		return 0
	}
	return uint16(places)
}

// Renumber takes note of the true IPv4 ID of a packet, from which those after it follow.
func (t *Train) Renumber(index int, id uint16) {
	t.FixedID = index > 0 && id == t.FirstID+t.IDOffset(index-1)
	t.FirstID = id - t.IDOffset(index)
}

// Cut is Packets, and stamps n for them as segmentation would.
func (t *Train) Cut(n Network, from, to int) []byte {
	packets := t.Packets(from, to)
	n.Stamp(len(packets), t.FirstID+t.IDOffset(from))
	return packets
}

// DetectFixedID sets FixedID for a received train with the headers n. GRO merges both kinds, and does not say
// which it did. The ICRC covers the ID, so the first undamaged packet after the first tells.
func (t *Train) DetectFixedID(n Network) {
	if !n.IsIPv4() {
		return
	}
	scratch := [IPv4Size + UDPSize]byte(n)
	for index := 1; index < t.Count(); index++ {
		packet := t.Packets(index, index+1)
		if len(packet) < bth.Size+bth.ICRCSize {
			return
		}
		for _, id := range [...]uint16{t.FirstID + uint16(index), t.FirstID} {
			Network(scratch[:]).Stamp(len(packet), id)
			if icrc.Holds(scratch[:], packet) {
				t.FixedID = id == t.FirstID
				return
			}
		}
	}
}
