// Package reorder keeps the packets that arrive ahead of a gap, and learns how long a gap takes to fill by itself.
package reorder

import (
	"slices"
	"sync"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
)

// Limits, in packets.
const (
	// Reach is how far past a gap one queue pair keeps packets.
	Reach = 4096
	// Capacity is what all the queue pairs of a device keep.
	Capacity = 8192
)

// Packet is a copy of one that came early.
type Packet struct {
	bth.Packet
	ArrivedAt clock.Instant

	bytes []byte
}

// spare gives memory back to the runtime once a path has stopped losing packets.
var spare = sync.Pool{New: func() any { return new(Packet) }}

// Store is what the buffers of a device share. The zero value is empty.
type Store struct {
	kept  int
	taken []*Packet
}

// Recycle ends the life of the packets that Take has returned.
func (s *Store) Recycle() {
	for _, p := range s.taken {
		spare.Put(p)
	}
	clear(s.taken)
	s.taken = s.taken[:0]
}

// Buffer holds packets in the order of their PSNs. The zero value is empty.
type Buffer struct{ packets []*Packet }

// Len returns the number of packets.
func (b *Buffer) Len() int { return len(b.packets) }

// First returns the packet with the lowest PSN. There must be one.
func (b *Buffer) First() *Packet { return b.packets[0] }

func (b *Buffer) find(psn bth.PSN) (index int, found bool) {
	if last := len(b.packets) - 1; last < 0 || psn.Sub(b.packets[last].PSN()) > 0 {
		return last + 1, false
	}
	return slices.BinarySearchFunc(b.packets, psn, func(p *Packet, psn bth.PSN) int { return int(p.PSN().Sub(psn)) })
}

// HasRoom reports whether a packet would be kept while an earlier PSN is awaited.
func (s *Store) HasRoom(psn, awaited bth.PSN) bool {
	return s.kept < Capacity && psn.Since(awaited) <= Reach
}

// Keep copies a packet that is ahead of the awaited PSN. It reports false if it has that one already, or no room.
func (b *Buffer) Keep(s *Store, p *bth.Packet, awaited bth.PSN, now clock.Instant) bool {
	if !s.HasRoom(p.PSN(), awaited) {
		return false
	}
	index, found := b.find(p.PSN())
	if found {
		return false
	}
	kept := spare.Get().(*Packet)
	kept.bytes = append(append(kept.bytes[:0], p.Header...), p.Payload...)
	kept.Packet = bth.Packet{Header: kept.bytes[:len(p.Header)], Traits: p.Traits, Payload: kept.bytes[len(p.Header):]}
	kept.ArrivedAt = now
	b.packets = slices.Insert(b.packets, index, kept)
	s.kept++
	return true
}

// Take removes the awaited packet and any before it. It returns that one, or nil.
func (b *Buffer) Take(s *Store, awaited bth.PSN) *Packet {
	for len(b.packets) > 0 && b.First().PSN().Sub(awaited) <= 0 {
		p := b.First()
		b.packets[0], b.packets = nil, b.packets[1:]
		s.kept, s.taken = s.kept-1, append(s.taken, p)
		if p.PSN() == awaited {
			return p
		}
	}
	return nil
}

// Unbroken returns how many packets in a row it holds from a PSN on, up to a limit.
func (b *Buffer) Unbroken(from bth.PSN, limit int) (count int) {
	index, _ := b.find(from)
	for count < limit && index+count < len(b.packets) && b.packets[index+count].PSN() == from.Add(uint32(count)) {
		count++
	}
	return count
}

// Between returns how many packets it holds from a PSN up to another.
func (b *Buffer) Between(first, end bth.PSN) int {
	from, _ := b.find(first)
	to, _ := b.find(end)
	return to - from
}

// DropFrom removes the packets from a PSN on, and reports whether there were any.
func (b *Buffer) DropFrom(s *Store, psn bth.PSN) bool {
	index, _ := b.find(psn)
	dropped := b.packets[index:]
	for _, p := range dropped {
		spare.Put(p)
	}
	clear(dropped)
	s.kept, b.packets = s.kept-len(dropped), b.packets[:index]
	return len(dropped) > 0
}

// Clear removes all packets.
func (b *Buffer) Clear(s *Store) {
	if len(b.packets) > 0 {
		b.DropFrom(s, b.First().PSN())
	}
	b.packets = nil
}
