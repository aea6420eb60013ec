// Package rdma defines the verbs: their types, errors and interfaces. Package device implements them in this
// process, and documents each; package client does through the daemon. Posting goes through no interface, so
// that requests stay on the caller's stack.
package rdma

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/route"
)

// Errors of the verbs.
var (
	ErrClosed       = errors.New("the device or the object is closed")
	ErrInUse        = errors.New("the object is in use: close what was made on it first")
	ErrQPNTaken     = errors.New("the queue pair number is in use")
	ErrForeignQueue = errors.New("the queue pair's queues belong to another device")
	// ErrCQOverflow fails every queue pair that completes work on a full completion queue.
	ErrCQOverflow = errors.New("the completion queue overflowed: poll it sooner, or make it deeper")
)

const (
	// GRHSize is the room for the network header at the start of a UD receive.
	GRHSize = 40
	// MinRateLimit is the lowest rate limit, in bits a second.
	MinRateLimit = 1000
)

// Device is an open card.
type Device interface {
	Port() route.Port
	MTU() bth.MTU
	RandomPSN() bth.PSN
	Resolve(ctx context.Context, address Address) (route.Hop, error)
	// Status lists only the caller's queue pairs when the device is the daemon's.
	Status() (Status, error)
	Events() <-chan Event
	// Map returns zeroed memory that the engine reaches at one copy.
	Map(size int) (*Memory, error)
	NewDomain() (Domain, error)
	CreateCQ(depth int) (CQ, error)
	// Drive calls step until it is done or fails, on the engine's loop if that is in this process.
	Drive(ctx context.Context, step func(now clock.Instant) (done bool, err error)) error
	Close() error
}

// Memory is a mapping. Close it after its regions, and touch it no more.
type Memory struct {
	Bytes []byte
	io.Closer
}

// Domain is a protection domain.
type Domain interface {
	// Register and RegisterAt take any memory. The daemon needs a system call to reach what is not from Map.
	Register(memory []byte, access mr.Access) (*Region, error)
	RegisterAt(memory []byte, start uint64, access mr.Access) (*Region, error)
	// RegisterBacking, on the daemon's device, serves only a peer's WRITEs. They reach the backing in
	// order, on one goroutine, possibly after their ACKs. Close reports the backing's failure.
	RegisterBacking(backing mr.Backing, start, length uint64, access mr.Access) (*Region, error)
	Allocate(kind mr.Kind) (*Region, error)
	CreateQP(config QPConfig) (*QP, error)
	CreateSRQ(depth, segments int) (SRQ, error)
	CreateAddressHandle(ctx context.Context, address Address) (*AddressHandle, error)
	Close() error
}

// Region is registered memory, a fast region or a window.
type Region struct {
	// Key serves as both local and remote key. A bind or a fast registration gives it a new tag, which
	// the program that posts it keeps track of.
	Key  mr.Key
	Addr uint64 // of the first byte
	io.Closer
}

// Segment names a range of the region for a request.
func (r *Region) Segment(offset, length int) queue.Segment {
	return queue.Segment{Addr: r.Addr + uint64(offset), Length: uint32(length), Key: r.Key}
}

// AddressHandle is a destination for UD requests.
type AddressHandle struct {
	Number uint32
	io.Closer
}

// CQ is a completion queue.
type CQ interface {
	Number() uint32
	Depth() int
	Poll(into []queue.Completion) int
	Arm(interest queue.Interest)
	Notified() <-chan struct{}
	Wait(ctx context.Context, into []queue.Completion) (int, error)
	Moderate(count int, period time.Duration) error
	Resize(depth int) error
	Close() error
}

// SRQ is a shared receive queue.
type SRQ interface {
	Number() uint32
	PostRecv(id uint64, segments ...queue.Segment) error
	SetLimit(limit int) error
	Close() error
}

// QPConfig shapes a queue pair. Depths are rounded up to a power of two.
type QPConfig struct {
	Transport bth.Transport // the zero value is RC
	// Number is the QPN to take. Zero draws a random one.
	Number    bth.QPN
	SendCQ    CQ
	ReceiveCQ CQ // nil is SendCQ
	SRQ       SRQ

	SendDepth    int
	ReceiveDepth int
	Segments     int // in a request; at least one
	Inline       int // bytes
	// SignalAll completes every send request, as if each had queue.Signaled.
	SignalAll bool
	// AdoptMTU lowers the path MTU to what the peer's first long message shows, instead of refusing that
	// message. It is for a queue pair that sends no requests.
	AdoptMTU bool
	// GoBackN recovers from loss as a card does: early packets are discarded, a gap is NAKed at once, everything
	// is sent again from a NAK's PSN, and READs are not split. Congestion control stays on.
	GoBackN bool
	Intake  Intake
}

// Intake describes the one transfer that a queue pair exists to take. The zero value is none.
type Intake struct {
	// PeerKey is what the peer calls the region whose key is Key. It means nothing on other queue pairs, so it
	// may be any number.
	Key, PeerKey mr.Key
	// Length is the transfer's. What the peer writes after it is refused as usual, but raises no event: some
	// senders go on until a NAK stops them.
	Length uint32
}

// QP is a queue pair.
type QP struct {
	*queue.Pair
	QPControl
}

// QPControl is a queue pair's control verbs.
type QPControl interface {
	Number() bth.QPN
	Modify(ctx context.Context, a Attributes, mask Mask) error
	Connect(ctx context.Context, a Attributes) error
	Query() (Attributes, error)
	Status() (QPStatus, error)
	// Err returns why the queue pair is in ERR or SQE. From the daemon only its text arrives.
	Err() error
	SetRateLimit(limit float64) error
	Join(group netip.Addr) error
	Leave(group netip.Addr) error
	Close() error
}
