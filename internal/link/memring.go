package link

import (
	"encoding/binary"
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

const (
	cacheLine = 64
	// recordHeader holds a record's length and stride. Its size puts the payload of an IPv4 packet with
	// only a BTH at the start of a cache line.
	recordHeader = 10
	// wrapMark, in place of a length, says that the next record is at the start of the ring.
	wrapMark = 1<<32 - 1
)

// separator keeps fields apart by two cache lines, since processors fetch lines in pairs.
type separator [2]cpu.CacheLinePad

// recordRing carries variable-length records from one goroutine to another. Positions count bytes since
// the start and never wrap.
type recordRing struct {
	bytes     []byte
	abandoned atomic.Bool // nobody will read any more
	_         separator
	published atomic.Uint64
	_         separator
	released  atomic.Uint64
	_         separator
}

func recordSize(frame int) int { return (recordHeader + frame + cacheLine - 1) &^ (cacheLine - 1) }

// recordWriter is the producer's private view of a ring.
type recordWriter struct {
	ring     *recordRing
	position uint64
	offset   int    // position within ring.bytes
	limit    uint64 // position may go this far without another look at ring.released
	skip     int    // bytes at the end of the ring that the reservation passes over
}

func (w *recordWriter) reserve(size int) []byte {
	bytes, start, need := w.ring.bytes, w.offset, recordSize(size)
	w.skip = 0
	if start+need > len(bytes) {
		w.skip, start = len(bytes)-start, 0
	}
	if end := w.position + uint64(w.skip+need); end > w.limit {
		w.limit = w.ring.released.Load() + uint64(len(bytes))
		if end > w.limit {
			return nil
		}
	}
	start += recordHeader
	return bytes[start : start+size : start+size]
}

func (w *recordWriter) commit(size, stride int) {
	bytes := w.ring.bytes
	if w.skip > 0 {
		binary.LittleEndian.PutUint32(bytes[w.offset:], wrapMark)
		w.position, w.offset, w.skip = w.position+uint64(w.skip), 0, 0
	}
	binary.LittleEndian.PutUint64(bytes[w.offset:], uint64(size)|uint64(stride)<<32)
	w.position += uint64(recordSize(size))
	w.offset += recordSize(size)
	if w.offset == len(bytes) {
		w.offset = 0
	}
}

// gainedRoom reports whether the reader has released anything since reserve last looked.
func (w *recordWriter) gainedRoom() bool {
	return w.ring.released.Load()+uint64(len(w.ring.bytes)) != w.limit
}

// recordReader is the consumer's private view of a ring.
type recordReader struct {
	ring     *recordRing
	position uint64
	offset   int
	released uint64
}

// read lends at most about a quarter of the ring, so that the writer can fill the rest meanwhile.
func (r *recordReader) read(frames []Frame) (n int) {
	bytes := r.ring.bytes
	end := min(r.ring.published.Load(), r.position+uint64(len(bytes)/4))
	for ; n < len(frames) && r.position < end; n++ {
		if binary.LittleEndian.Uint32(bytes[r.offset:]) == wrapMark {
			r.position, r.offset = r.position+uint64(len(bytes)-r.offset), 0
		}
		header := binary.LittleEndian.Uint64(bytes[r.offset:])
		start, size := r.offset+recordHeader, int(uint32(header))
		frames[n] = Frame{Data: bytes[start : start+size : start+size], Stride: int(header >> 32)}
		r.position += uint64(recordSize(size))
		r.offset += recordSize(size)
		if r.offset == len(bytes) {
			r.offset = 0
		}
	}
	return n
}

// release gives back what read lent, and reports whether there was anything.
func (r *recordReader) release() bool {
	if r.released == r.position {
		return false
	}
	r.released = r.position
	r.ring.released.Store(r.position)
	return true
}

// unread returns the bytes that read has yet to lend.
func (r *recordReader) unread() int { return int(r.ring.published.Load() - r.position) }

func (r *recordReader) empty() bool { return r.unread() == 0 }
