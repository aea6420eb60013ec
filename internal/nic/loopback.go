package nic

import (
	"cmp"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
)

const loopbackRing = 1 << 20

// openLoopback makes the link between our own queue pairs. Nothing can damage a packet in its ring, so the ICRC is
// neither computed nor checked, until a wrapper stands behind the ring.
func (n *NIC) openLoopback() {
	n.loopback.attach(link.NewMemoryLoop(loopbackRing), &n.counters)
	n.loopback.omitsICRC = true
}

// loopIsPrivate reports whether nothing but the NIC sees looped packets.
func (n *NIC) loopIsPrivate() bool {
	return n.loopback.omitsICRC && n.tap == nil && n.loopWrapper == nil
}

// LoopWrapper receives in the loopback's place, and may lose, damage or hold packets.
type LoopWrapper interface {
	Receive(frames []link.Frame) int
	// Deadline returns when Receive next has a packet that was held.
	Deadline() clock.Instant
}

// Loopback returns the link for a LoopWrapper to receive from.
func (n *NIC) Loopback() link.Link {
	if n.loopback.link == nil {
		n.openLoopback()
	}
	return sealedLoop{n.loopback.link, n}
}

// WrapLoopback makes the way between our own queue pairs a wire like any other, with ICRCs and a congestion window.
// Nil ends that.
func (n *NIC) WrapLoopback(wrapper LoopWrapper) {
	n.loopWrapper = wrapper
	for _, p := range n.peers {
		p.SetLossless(n.lossless(p.local))
	}
}

func (n *NIC) lossless(local bool) bool {
	if local {
		return n.loopWrapper == nil
	}
	return n.wire.info.Lossless
}

// sealedLoop supplies ICRCs as frames leave the ring, so those that were in it before the wrapper came have them too.
type sealedLoop struct {
	link.Link
	nic *NIC
}

func (l sealedLoop) Receive(frames []link.Frame) int {
	count := l.Link.Receive(frames)
	for i := range count {
		supplyICRCs(&frames[i])
	}
	return count
}

// See lets a wrapper show what it keeps from going further.
func (l sealedLoop) See(s link.Sighting) {
	if l.nic.tap != nil {
		l.nic.tap.See(s)
	}
}

func (n *NIC) receiveLooped() (count int) {
	switch {
	case n.loopWrapper != nil:
		count = n.loopWrapper.Receive(n.frames[:])
	case n.tap != nil:
		count = sealedLoop{n.loopback.link, n}.Receive(n.frames[:])
	default:
		count = n.loopback.link.Receive(n.frames[:])
	}
	n.receiveFrames(n.frames[:count], true)
	return count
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
