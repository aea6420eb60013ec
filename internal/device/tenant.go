package device

import (
	"cmp"

	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// Rings is where a tenant's rings go. The goroutine that calls a verb calls it.
type Rings interface {
	Take(queue.Shape) (queue.Place, error)
	// Give takes back a place that the engine touches no more.
	Give(queue.Place)
}

// Tenant is one user of a device, with its own doorbell, ring memory and events. The device's own verbs
// are those of a tenant on the heap.
type Tenant struct {
	// Payloads gives them to the send and completion queues that are made from now on.
	Payloads bool
	// PID and Command are for the status. They are set before the first queue pair is made.
	PID     int
	Command string

	device *Device
	rings  Rings
	report func(rdma.Event)
	bell   nic.Bell // the loop's
}

// subject is what an event is about. Completion queues and shared receive queues share their numbers.
type subject struct {
	isQP   bool
	number uint32
}

type heap struct{}

func (heap) Take(shape queue.Shape) (queue.Place, error) { return shape.OnHeap(), nil }

func (heap) Give(queue.Place) {}

// NewTenant adds a tenant. Its report runs on the loop, for events about the port and about its own
// objects, and must not block.
func (d *Device) NewTenant(doorbell *queue.Doorbell, rings Rings, report func(rdma.Event)) (*Tenant, error) {
	t := &Tenant{device: d, rings: rings, report: report, bell: nic.Bell{Doorbell: doorbell}}
	return t, d.do(func() error { d.tenants[t] = struct{}{}; return nil })
}

// Close ends the events of a tenant whose objects are closed.
func (t *Tenant) Close() error {
	return t.device.do(func() error { delete(t.device.tenants, t); return nil })
}

// nameQueue numbers a completion queue or a shared receive queue.
func (t *Tenant) nameQueue() uint32 {
	d := t.device
	d.numbers++
	for d.numbers == 0 || d.owners[subject{number: d.numbers}] != nil { // it may have wrapped
		d.numbers++
	}
	d.owners[subject{number: d.numbers}] = t
	return d.numbers
}

func (d *Device) tellTenants(event rdma.Event) {
	switch event.Kind {
	case rdma.PortActive, rdma.PortDown, rdma.AddressChange:
		for t := range d.tenants {
			t.report(event)
		}
	default:
		owner := d.owners[subject{event.Kind != rdma.CQError && event.Kind != rdma.SRQLimit, event.Number}]
		cmp.Or(owner, d.own).report(event)
	}
}
