package rdma

import (
	"fmt"

	"github.com/roced/roced/internal/bth"
)

// EventKind is what happened. The values below 128 are libibverbs'.
type EventKind uint8

// The kinds.
const (
	CQError        EventKind = 0 // a completion queue overflowed
	Fatal          EventKind = 1 // a queue pair failed for a local reason
	RequestError   EventKind = 2 // the peer sent an invalid request
	AccessError    EventKind = 3 // the peer broke a key, bound or right
	Established    EventKind = 4 // the first packet arrived in RTR
	Drained        EventKind = 5
	DeviceFatal    EventKind = 8 // a client has lost its daemon
	PortActive     EventKind = 9
	PortDown       EventKind = 10
	SRQLimit       EventKind = 15
	LastReceive    EventKind = 16 // a failed queue pair takes no more from its shared receive queue
	AddressChange  EventKind = 18
	MTUMismatch    EventKind = 128 // Err is an MTUError
	OffloadRefused EventKind = 129 // a peer takes single packets but not trains
)

var eventNames = map[EventKind]string{
	CQError:        "completion queue overflow",
	Fatal:          "queue pair failed",
	RequestError:   "invalid request from the peer",
	AccessError:    "access violation by the peer",
	Established:    "communication established",
	Drained:        "send queue drained",
	DeviceFatal:    "device failed",
	PortActive:     "port active",
	PortDown:       "port down",
	SRQLimit:       "shared receive queue below its limit",
	LastReceive:    "last receive reached",
	AddressChange:  "addresses changed",
	MTUMismatch:    "path MTU mismatch",
	OffloadRefused: "segmentation offload turned off for a peer",
}

func (k EventKind) String() string { return eventNames[k] }

// Event is something that no completion reports.
type Event struct {
	Kind EventKind
	// Number is the QPN, or the number of the completion queue or shared receive queue.
	Number uint32
	Err    error
}

// MaxEvents is how many events wait for a reader.
const MaxEvents = 256

// EventQueue has one writer, which never waits.
type EventQueue chan Event

// Push adds an event, and reports whether the oldest had to go.
func (q EventQueue) Push(event Event) (lost bool) {
	if len(q) == cap(q) {
		select {
		case <-q:
			lost = true
		default:
		}
	}
	q <- event
	return lost
}

// Offer sends a value unless the channel is full.
func Offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

// MTUError says that the two ends of a connection disagree about the path MTU.
type MTUError struct {
	Ours bth.MTU
	Fits bth.MTU // the path MTU that the peer's packet points to
}

func (e MTUError) Error() string {
	return fmt.Sprintf("the peer's packets fit path MTU %d, not %d: use %d on both ends", e.Fits, e.Ours, e.Fits)
}
