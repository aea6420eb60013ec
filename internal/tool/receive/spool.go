package receive

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/mr"
)

// chunkSize is a multiple of every path MTU, and small enough to stay in the cache until it is written.
const chunkSize = 256 << 10

type chunk struct {
	data   []byte
	offset int64
}

// spool is the region's backing: it gathers packets into chunks for another goroutine. The engine's loop
// owns it until the region is closed; others use only filled, complete and recycle.
type spool struct {
	filled   chan chunk
	complete chan struct{} // closed when every byte has arrived

	size    int64
	memory  []byte
	current chunk
	arrived extents
	// starved says that the latest packet found no free chunk.
	starved     bool
	first, last time.Time

	mutex sync.Mutex
	free  [][]byte // a stack, so that a writer that keeps up reuses the same few chunks
}

func newSpool(size, buffer int64) (*spool, error) {
	chunks := int(max(2, (min(size, buffer)+chunkSize-1)/chunkSize))
	// Populated now: a sender without a window would not wait for page faults.
	memory, err := unix.Mmap(-1, 0, chunks*chunkSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return nil, fmt.Errorf("allocate a buffer of %d bytes: %w (lower --buffer)", chunks*chunkSize, err)
	}
	s := &spool{filled: make(chan chunk, chunks), complete: make(chan struct{}), size: size, memory: memory}
	for i := range chunks {
		s.free = append(s.free, memory[i*chunkSize:][:0:chunkSize])
	}
	if size == 0 {
		close(s.complete)
	}
	return s, nil
}

func (s *spool) release() error { return unix.Munmap(s.memory) }

// WriteAt takes one packet's payload, whole or not at all.
func (s *spool) WriteAt(payload []byte, offset int64) (int, error) {
	c := &s.current
	if offset != c.offset+int64(len(c.data)) || len(payload) > cap(c.data)-len(c.data) {
		s.flush()
		*c = chunk{s.take(), offset}
		s.starved = c.data == nil
		if s.starved {
			return 0, mr.ErrNotReady
		}
		if s.first.IsZero() {
			s.first = time.Now()
		}
	}
	if err := s.arrived.add(offset, offset+int64(len(payload))); err != nil {
		return 0, err
	}
	c.data = append(c.data, payload...)
	if s.arrived.firstMissing() == s.size && s.last.IsZero() {
		s.last = time.Now()
		close(s.complete)
	}
	return len(payload), nil
}

// flush never blocks, since the channel has room for every chunk.
func (s *spool) flush() {
	if s.current.data != nil {
		s.filled <- s.current
		s.current = chunk{}
	}
}

func (s *spool) take() (data []byte) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if top := len(s.free) - 1; top >= 0 {
		data, s.free = s.free[top], s.free[:top]
	}
	return data
}

func (s *spool) recycle(c chunk) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.free = append(s.free, c.data[:0])
}
