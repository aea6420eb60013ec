package fault

import (
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/link"
)

// train is a frame taken apart. A single packet is a train of one.
type train struct {
	frame.Train
	header frame.Headers
	tag    uint16
}

// parse reports false for a frame that is not sound UDP with room for a BTH and an ICRC. Rules leave
// those alone, for the NIC to count.
func parse(f link.Frame) (t train, ok bool) {
	header, payload, dropped := frame.Parse(f.Data)
	stride := f.Stride
	if stride <= 0 || stride > len(payload) {
		stride = len(payload)
	}
	if dropped != drop.None || stride < bth.Size+bth.ICRCSize {
		return t, false
	}
	t = train{frame.Train{Payload: payload, Stride: stride, FirstID: header.Network().ID()}, header, f.Tag}
	t.DetectFixedID(header.Network())
	return t, true
}

func (t *train) peer(direction Direction) netip.Addr {
	if direction != In {
		return t.header.Network().Destination()
	}
	return t.header.Network().Source()
}

// cut builds in room the frame that holds some of the packets, with the headers that segmentation would
// give them. It has no UDP checksum.
func (t *train) cut(room []byte, from, to int, marked bool) link.Frame {
	header := frame.Headers(append(room[:0], t.header...))
	network := header.Network()
	payload := t.Cut(network, from, to)
	if marked {
		network.MarkCongested()
	}
	network.SetChecksums()
	f := link.Frame{Data: append(header, payload...), Tag: t.tag}
	if to-from > 1 {
		f.Stride = t.Stride
	}
	return f
}
