package verbs

import (
	"context"

	"github.com/roced/roced/internal/rdma"
)

// EventKind says what happened. The values are libibverbs'; a program should ignore those that it does not know.
type EventKind uint8

// The kinds of event.
const (
	EventCQOverflow     = EventKind(rdma.CQError)
	EventQPFailed       = EventKind(rdma.Fatal)        // for a local reason
	EventInvalidRequest = EventKind(rdma.RequestError) // from the peer
	EventAccessError    = EventKind(rdma.AccessError)  // the peer broke a key, bound or right
	EventDeviceGone     = EventKind(rdma.DeviceFatal)  // the daemon has stopped
	EventPortUp         = EventKind(rdma.PortActive)
	EventPortDown       = EventKind(rdma.PortDown)
	EventSRQLimit       = EventKind(rdma.SRQLimit)
	EventLastReceive    = EventKind(rdma.LastReceive) // a failed queue pair takes no more from its SRQ
	EventAddressChange  = EventKind(rdma.AddressChange)
)

func (k EventKind) String() string { return rdma.EventKind(k).String() }

// Event is something that no completion reports.
type Event struct {
	Kind EventKind
	// Number is that of the queue pair, CQ or SRQ concerned.
	Number uint32
}

// NextEvent waits for an event. Only 256 are kept unread.
func (d *Device) NextEvent(ctx context.Context) (Event, error) {
	var event rdma.Event
	select {
	case event = <-d.card.Events():
	case <-ctx.Done():
		return Event{}, context.Cause(ctx)
	case <-d.ended:
		select {
		case event = <-d.card.Events():
		default:
			return Event{}, ErrClosed
		}
	}
	return Event{EventKind(event.Kind), event.Number}, nil
}
