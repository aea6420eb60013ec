package conform

import (
	"slices"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/route"
)

const hopLimit = 64

// wire exchanges single RoCE packets with the far end of a hop.
type wire struct {
	link   link.Link
	hop    route.Hop
	frames [64]link.Frame
}

// packet is a frame of its own, and views into it. Transport runs from the BTH to the end of the ICRC.
type packet struct {
	data      []byte
	network   frame.Network
	transport []byte
}

func newPacket(headers frame.Headers, transport []byte) packet {
	data := slices.Concat([]byte(headers), transport)
	return packet{data, frame.Headers(data[:len(headers)]).Network(), data[len(headers):]}
}

// receive returns one batch of the far end's packets, with trains cut up, and whether the link had any frame.
func (w *wire) receive() (packets []packet, busy bool) {
	n := w.link.Receive(w.frames[:])
	for _, f := range w.frames[:n] {
		headers, payload, dropped := frame.Parse(f.Data)
		if dropped != drop.None || len(payload) < bth.Size+bth.ICRCSize {
			continue
		}
		network := headers.Network()
		if network.DestinationPort() != bth.Port || network.Source() != w.hop.Destination || network.Destination() != w.hop.Source {
			continue
		}
		train := frame.Train{Payload: payload, Stride: f.Stride, FirstID: network.ID()}
		if f.Stride == 0 {
			train.Stride = len(payload)
		}
		train.DetectFixedID(network)
		for i := range train.Count() {
			transport := train.Cut(network, i, i+1)
			if len(transport) < bth.Size+bth.ICRCSize {
				continue
			}
			w.revealID(network, transport)
			if f.Stride > 0 || w.link.Info().KernelHeaders {
				network.SetChecksums()
			}
			packets = append(packets, newPacket(headers, transport))
		}
	}
	return packets, n > 0
}

// revealID puts back the IPv4 ID that a UDP socket hides.
func (w *wire) revealID(network frame.Network, transport []byte) {
	if !w.link.Info().KernelHeaders || !network.IsIPv4() || len(transport) > icrc.LongestHidden {
		return
	}
	if id, found := icrc.RecoverID(network, transport); found {
		network.Stamp(len(transport), id)
	}
}

// seal frames a BTH and what follows it.
func (w *wire) seal(transport []byte) packet {
	fields := frame.Fields{
		DestinationMAC: w.hop.NextMAC, SourceMAC: w.hop.SourceMAC, Tag: w.hop.VLAN, Source: w.hop.Source, Destination: w.hop.Destination,
		HopLimit: hopLimit, SourcePort: bth.Port, DestinationPort: bth.Port,
	}
	p := newPacket(fields.Encode(new([frame.MaxHeaders]byte)), append(transport, make([]byte, bth.ICRCSize)...))
	p.network.Complete(len(p.transport), 0)
	icrc.Seal(p.network, p.transport)
	return p
}

// send reports whether the link had room.
func (w *wire) send(p packet) bool {
	room := w.link.Reserve(len(p.data))
	if room == nil {
		return false
	}
	w.link.Commit(copy(room, p.data), len(p.data)-len(p.transport), 0)
	w.link.Flush()
	return true
}
