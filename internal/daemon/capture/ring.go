// Package capture records a device's packets. The engine copies them into a ring and never waits; the daemon
// streams the ring to a client; the client writes pcapng.
package capture

import (
	"encoding/binary"
	"io"
	"sync/atomic"
	"time"

	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/link"
)

const (
	// RingSize is how far a reader may fall behind before frames are lost.
	RingSize = 32 << 20
	// MaxFrame is the most that is kept of a frame.
	MaxFrame = 1<<16 - 1
)

// A record in the stream is a header, the reason for a drop, and the frame. The last has no frame.
const (
	timeAt     = 0  // Unix nanoseconds
	lostAt     = 8  // frames lost so far
	lengthAt   = 16 // on the wire
	keptAt     = 20
	wayAt      = 22
	reasonAt   = 23 // its length
	headerSize = 24

	endOfStream = 0xFF // in place of a way
)

var le = binary.LittleEndian

// ring is a link.Tap for one writer, the engine, and one reader.
type ring struct {
	bytes      []byte
	snap       int
	head, tail atomic.Uint64 // bytes written and read
	lost       atomic.Uint64

	// The engine's.
	at      uint64
	record  [headerSize + 255]byte
	headers [frame.MaxHeaders]byte
	tag     [frame.TagSize]byte
}

// See records each packet as a frame of its own, as it would be on a cable.
func (r *ring) See(s link.Sighting) {
	now := time.Now().UnixNano()
	if s.Header == nil {
		split := min(len(s.Payload), frame.EtherTypeAt)
		r.add(&s, now, s.Payload[:split], s.Payload[split:])
		return
	}
	headers := frame.Headers(r.headers[:copy(r.headers[:], s.Header)])
	network := headers.Network()
	train := frame.Train{Payload: s.Payload, Stride: s.Stride, FirstID: network.ID() + uint16(s.First)}
	for i := range train.Count() {
		packet := train.Cut(network, i, i+1)
		network.SetChecksums()
		r.add(&s, now, headers, packet)
	}
}

// add records the frame that two parts make, with the tag that the NIC took out of the first.
func (r *ring) add(s *link.Sighting, now int64, first, second []byte) {
	var tag []byte
	if s.Tag != 0 && len(first) >= frame.EtherTypeAt {
		tag = frame.AppendTag(r.tag[:0], s.Tag)
	}
	length := len(first) + len(tag) + len(second)
	kept := min(length, r.snap)
	record := r.record[:headerSize+copy(r.record[headerSize:], s.Dropped)]
	if r.at+uint64(len(record)+kept)-r.tail.Load() > uint64(len(r.bytes)) {
		r.lost.Add(1)
		return
	}
	le.PutUint64(record[timeAt:], uint64(now))
	le.PutUint64(record[lostAt:], r.lost.Load())
	le.PutUint32(record[lengthAt:], uint32(length))
	le.PutUint16(record[keptAt:], uint16(kept))
	record[wayAt], record[reasonAt] = byte(s.Way), byte(len(record)-headerSize)
	r.put(record)
	split := min(len(first), frame.EtherTypeAt)
	for _, part := range [...][]byte{first[:split], tag, first[split:], second} {
		part = part[:min(len(part), kept)]
		r.put(part)
		kept -= len(part)
	}
	r.head.Store(r.at)
}

func (r *ring) put(part []byte) {
	n := copy(r.bytes[r.at%uint64(len(r.bytes)):], part)
	copy(r.bytes, part[n:])
	r.at += uint64(len(part))
}

// drain writes what the ring holds now.
func (r *ring) drain(w io.Writer) error {
	const piece = 256 << 10 // room comes back this often
	for head, tail := r.head.Load(), r.tail.Load(); tail < head; r.tail.Store(tail) {
		rest := r.bytes[tail%uint64(len(r.bytes)):]
		n, err := w.Write(rest[:min(uint64(len(rest)), head-tail, piece)])
		if err != nil {
			return err
		}
		tail += uint64(n)
	}
	return nil
}

// finish writes the last record, once the engine has let go and the ring is drained.
func (r *ring) finish(w io.Writer) error {
	var record [headerSize]byte
	le.PutUint64(record[lostAt:], r.lost.Load())
	record[wayAt] = endOfStream
	_, err := w.Write(record[:])
	return err
}
