// Package source lets the engine send a range of a file without waiting for the disk. A goroutine reads
// ahead into a ring, which also keeps what a retransmission may need.
package source

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/recovery"
)

const (
	blockSize = 256 << 10
	// history is how far behind its furthest read the engine may go.
	history = recovery.MaxWindow*int64(bth.MaxMTU) + blockSize
	// MaxBuffer is the most memory that a Range takes.
	MaxBuffer = history + 7*blockSize
)

// Errors from a Range.
var (
	ErrChanged   = errors.New("the source file changed during the transfer")
	errForgotten = errors.New("the engine asked for source bytes that have left the buffer")
)

// file is the part of an os.File that a Range uses.
type file interface {
	io.ReaderAt
	io.Closer
	Stat() (fs.FileInfo, error)
}

// Range is the source of one transfer. Whatever it yields was read before any change to the file.
type Range struct {
	file           file
	opened         fs.FileInfo
	offset, length int64
	ring           []byte

	loaded  atomic.Int64 // how much of the range has been read
	failure atomic.Pointer[error]
	reached atomic.Int64 // the engine's furthest read, rounded down to a block
	moved   chan struct{}
	closed  chan struct{}
}

// Open opens a range of a regular file, and reads its first block. It calls ready after each later read.
func Open(path string, offset uint64, length uint32, ready func()) (*Range, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO would block
	if err != nil {
		return nil, err
	}
	r, err := newRange(f, offset, length, ready)
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("source %q: %w", path, err)
	}
	return r, nil
}

func newRange(f file, offset uint64, length uint32, ready func()) (*Range, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	switch size := uint64(info.Size()); {
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case offset > size || uint64(length) > size-offset:
		return nil, fmt.Errorf("%d bytes from offset %d pass its end, at %d", length, offset, size)
	}
	r := &Range{
		file: f, opened: info, offset: int64(offset), length: int64(length), ring: make([]byte, min(int64(length), MaxBuffer)),
		moved: make(chan struct{}, 1), closed: make(chan struct{}),
	}
	if length > 0 {
		if err := r.loadBlock(); err != nil {
			return nil, err
		}
	}
	go r.readAhead(ready)
	return r, nil
}

func (r *Range) readAhead(ready func()) {
	defer r.file.Close()
	for r.loaded.Load() < r.length && r.Err() == nil {
		if r.loaded.Load()+blockSize-MaxBuffer > r.reached.Load()-history && r.loaded.Load() >= MaxBuffer {
			select {
			case <-r.moved:
			case <-r.closed:
				return
			}
			continue
		}
		if err := r.loadBlock(); err != nil {
			r.failure.Store(&err)
		}
		ready()
	}
	<-r.closed
}

func (r *Range) loadBlock() error {
	at := r.loaded.Load()
	block := r.ring[at%MaxBuffer:][:min(blockSize, r.length-at)]
	n, err := r.file.ReadAt(block, r.offset+at)
	// A writer sets the time before it changes the data, so checking afterwards is safe.
	if changed := r.Check(); changed != nil {
		return changed
	}
	if n < len(block) {
		return fmt.Errorf("read the source at offset %d: %w", r.offset+at+int64(n), err)
	}
	r.loaded.Add(int64(n))
	return nil
}

// Check returns ErrChanged if the file's size or modification time is not what it was.
func (r *Range) Check() error {
	info, err := r.file.Stat()
	if err == nil && (info.Size() != r.opened.Size() || !info.ModTime().Equal(r.opened.ModTime())) {
		return ErrChanged
	}
	return err
}

// Err returns what stopped the reading, or nil.
func (r *Range) Err() error {
	if failure := r.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// ReadAt is the engine's. While the disk is behind it returns mr.ErrNotReady.
func (r *Range) ReadAt(dst []byte, offset int64) (int, error) {
	end, reached := offset+int64(len(dst)), r.reached.Load()
	if end > r.loaded.Load() {
		if err := r.Err(); err != nil {
			return 0, err
		}
		return 0, mr.ErrNotReady
	}
	if offset < reached-history {
		return 0, errForgotten
	}
	n := copy(dst, r.ring[offset%MaxBuffer:])
	copy(dst[n:], r.ring)
	if end >= reached+blockSize {
		r.reached.Store(end &^ (blockSize - 1))
		select {
		case r.moved <- struct{}{}:
		default:
		}
	}
	return len(dst), nil
}

// Close does not wait for a read in progress, which a dead file server could hold for ever.
func (r *Range) Close() { close(r.closed) }
