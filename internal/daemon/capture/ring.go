// Package capture records a device's packets. The engine copies them into a ring and never waits; the daemon
// streams the ring to a client; the client writes pcapng.
package capture

import (
	"encoding/binary"
	"io"
	"sync/atomic"
	"time"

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

var le, be = binary.LittleEndian, binary.BigEndian

// ring is a link.Tap for one writer, the engine, and one reader.
type ring struct {
	bytes      []byte
	snap       int
	head, tail atomic.Uint64 // bytes written and read
	lost       atomic.Uint64

	// The engine's.
	at      uint64
	record  [headerSize + 255]byte
	headers [128]byte
	tag     [4]byte
}

const (
	macsSize, ethernetSize, udpSize, ipv4Size = 12, 14, 8, 20
	etherTypeVLAN                             = 0x8100
)

// See records each packet as a frame of its own, as it would be on a cable.
func (r *ring) See(s link.Sighting) {
	now := time.Now().UnixNano()
	if s.Header == nil {
		split := min(len(s.Payload), macsSize)
		r.add(&s, now, s.Payload[:split], s.Payload[split:])
		return
	}
	for i, rest := s.First, s.Payload; len(rest) > 0; i++ {
		size := min(s.Stride, len(rest))
		headers := r.headers[:copy(r.headers[:], s.Header)]
		stamp(headers, i, size)
		r.add(&s, now, headers, rest[:size])
		rest = rest[size:]
	}
}

// stamp turns a train's headers into those of one of its packets.
func stamp(headers []byte, index, size int) {
	ip := headers[ethernetSize:]
	if be.Uint16(headers[macsSize:]) == etherTypeVLAN {
		ip = ip[4:]
	}
	be.PutUint32(ip[len(ip)-4:], uint32(udpSize+size)<<16) // and no checksum
	if len(ip) != ipv4Size+udpSize {
		be.PutUint16(ip[4:], uint16(udpSize+size))
		return
	}
	be.PutUint16(ip[2:], uint16(len(ip)+size))
	be.PutUint16(ip[4:], be.Uint16(ip[4:])+uint16(index))
	clear(ip[10:12])
	var sum uint32
	for i := 0; i < ipv4Size; i += 2 {
		sum += uint32(be.Uint16(ip[i:]))
	}
	sum = sum&0xFFFF + sum>>16
	be.PutUint16(ip[10:], ^uint16(sum+sum>>16))
}

// add records the frame that two parts make, with the tag that the NIC took out of the first.
func (r *ring) add(s *link.Sighting, now int64, first, second []byte) {
	var tag []byte
	if s.Tag != 0 && len(first) >= macsSize {
		tag = be.AppendUint32(r.tag[:0], etherTypeVLAN<<16|uint32(s.Tag))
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
	split := min(len(first), macsSize)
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
