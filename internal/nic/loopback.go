package nic

import (
	"cmp"

	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
)

const loopbackRing = 1 << 20

// openLoopback makes the link between our own queue pairs. Nothing can damage a packet in its ring, so the ICRC is
// neither computed nor checked. Attaching another link in its place, such as a wrapper, brings both back.
func (n *NIC) openLoopback() {
	n.loopback.attach(link.NewMemoryLoop(loopbackRing), &n.counters)
	n.loopback.omitsICRC = true
}

func (n *NIC) receiveLooped() int {
	frames := n.frames[:n.loopback.link.Receive(n.frames[:])]
	if n.tap != nil && n.loopback.omitsICRC {
		for i := range frames {
			supplyICRCs(&frames[i])
		}
	}
	n.receiveFrames(frames, true)
	return len(frames)
}

// supplyICRCs makes a looped frame's packets what they would be on a wire.
func supplyICRCs(f *link.Frame) {
	headers, payload, _ := frame.Parse(f.Data)
	if len(payload) == 0 {
		return
	}
	var scratch [frame.MaxHeaders]byte
	network := frame.Network(append(scratch[:0], headers.Network()...))
	train := frame.Train{Payload: payload, Stride: cmp.Or(f.Stride, len(payload)), FirstID: network.ID()}
	for index := range train.Count() {
		icrc.Seal(network, train.Cut(network, index, index+1))
	}
}
