package mr

import (
	"cmp"
	"errors"
	"io"
)

// Backing is memory that is not mapped: a pattern, a file, another process. It is called on the engine's loop, so
// it must be quick, and it may fail.
type Backing interface {
	// Read returns the len(scratch) bytes at an offset: in scratch, or in memory of its own that holds until the
	// next call.
	Read(scratch []byte, offset uint64, of Message) ([]byte, error)
	// Write may keep the bytes until Flush, unless they end their message. Then all must have landed.
	// The writes between two flushes are contiguous.
	Write(src []byte, offset uint64, endsMessage bool) error
	// Flush must not wait: with any error but a *Landing, the bytes are lost.
	Flush() error
}

// ErrNotReady from a backing parks the queue pair. A sender waits for its doorbell, which the backing's owner rings.
// An RC responder sends an RNR NAK, so that the packet comes again.
var ErrNotReady = errors.New("the backing is not ready")

// ErrPageFault is an on-demand region's failure. A peer is told of it as of a range outside the region.
var ErrPageFault = errors.New("the on-demand region has no page there, or its protection forbids the access")

// ProcessBacking is a Backing in a program's own memory.
type ProcessBacking interface {
	Backing
	// Update reads and replaces a host-order integer of 8 bytes as one access, and returns the old one.
	Update(offset uint64, change func(old uint64) uint64) (uint64, error)
	// Address returns the program's pointer to an offset.
	Address(offset uint64) uint64
	// OnDemand reports whether its pages may be missing, so that the program must not be left to copy to them.
	OnDemand() bool
}

// Landing is the error of a write whose bytes the backing has taken, and is still placing. The backing's owner fills
// it in on the loop, and then has the engine resume.
type Landing struct {
	Ended bool
	Err   error
	Old   uint64 // of an Update

	abandoned bool
}

func (*Landing) Error() string { return "the bytes have yet to land" }

func (*Landing) Unwrap() error { return ErrNotReady }

// Message says what a read is for, so that a backing can read ahead. What it reads for one message must serve no
// other, whose bytes may have been written since.
type Message struct {
	Name MessageName
	// Offset bytes of the message come before those being read, and Length is its whole.
	Offset, Length uint32
}

// MessageName tells apart the messages that are being sent.
type MessageName struct {
	QPN    uint32
	Answer bool // a READ's response
	First  uint64
}

// Source is a Backing that can only be read.
type Source struct{ io.ReaderAt }

// Read implements Backing.
func (s Source) Read(scratch []byte, offset uint64, _ Message) ([]byte, error) {
	if n, err := s.ReadAt(scratch, int64(offset)); n < len(scratch) {
		return nil, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return scratch, nil
}

// Write implements Backing.
func (Source) Write([]byte, uint64, bool) error { return errors.ErrUnsupported }

// Flush implements Backing.
func (Source) Flush() error { return nil }

// Sink is a Backing that can only be written. It takes each packet's payload whole or not at all.
type Sink struct{ io.WriterAt }

// Read implements Backing.
func (Sink) Read([]byte, uint64, Message) ([]byte, error) { return nil, errors.ErrUnsupported }

// Write implements Backing.
func (s Sink) Write(src []byte, offset uint64, _ bool) error {
	_, err := s.WriteAt(src, int64(offset))
	return err
}

// Flush implements Backing.
func (Sink) Flush() error { return nil }
