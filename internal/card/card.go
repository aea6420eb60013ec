// Package card is the verbs that a device offers wherever it runs: in this process (Embed) or in the
// daemon (package client). Package device documents each verb. Posting goes through no interface, so
// that requests stay on the caller's stack.
package card

import (
	"context"
	"io"
	"net/netip"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/route"
)

// Device is an open card.
type Device interface {
	Port() route.Port
	MTU() bth.MTU
	RandomPSN() bth.PSN
	Resolve(ctx context.Context, address device.Address) (route.Hop, error)
	// Status lists only the caller's queue pairs when the device is the daemon's.
	Status() (device.Status, error)
	Events() <-chan qp.Event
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
	CreateAddressHandle(ctx context.Context, address device.Address) (*AddressHandle, error)
	Close() error
}

// Region is registered memory, a fast region or a window.
type Region struct {
	Key  mr.Key
	Addr uint64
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

// QPConfig is device.QPConfig with this package's queues.
type QPConfig struct {
	Transport bth.Transport
	Number    bth.QPN
	SendCQ    CQ
	ReceiveCQ CQ // nil is SendCQ
	SRQ       SRQ

	SendDepth    int
	ReceiveDepth int
	Segments     int
	Inline       int
	SignalAll    bool
	AdoptMTU     bool
}

// QP is a queue pair.
type QP struct {
	*queue.Pair
	QPControl
}

// QPControl is a queue pair's control verbs.
type QPControl interface {
	Number() bth.QPN
	Modify(ctx context.Context, a device.Attributes, mask qp.Mask) error
	Connect(ctx context.Context, a device.Attributes) error
	Query() (device.Attributes, error)
	Status() (device.QPStatus, error)
	// Err returns why the queue pair is in ERR or SQE. From the daemon only its text arrives.
	Err() error
	SetRateLimit(limit float64) error
	Join(group netip.Addr) error
	Leave(group netip.Addr) error
	Close() error
}
