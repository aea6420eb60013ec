package device

import (
	"slices"

	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/rdma"
)

// Status returns the device's state, counters and queue pairs. Those made or closed meanwhile may be missed.
func (d *Device) Status() (rdma.Status, error) { return d.status(d.nic.Bells, d.list) }

// Summary is Status with the queue pairs only counted.
func (d *Device) Summary() (rdma.Status, error) {
	return d.status(d.nic.Bells, func(s *rdma.Status, e *nic.Endpoint) { s.ByState[e.State()]++ })
}

// Overview is Status without the queue pairs.
func (d *Device) Overview() (rdma.Status, error) {
	return d.status(func() []*nic.Bell { return nil }, nil)
}

// Status is the device's, with only the tenant's queue pairs.
func (t *Tenant) Status() (rdma.Status, error) {
	return t.device.status(func() []*nic.Bell { return []*nic.Bell{&t.bell} }, t.device.list)
}

func (d *Device) list(s *rdma.Status, e *nic.Endpoint) {
	q := statusOf(e)
	if owner := d.owners[subject{true, uint32(e.Number)}]; owner != nil {
		q.PID, q.Command = owner.PID, owner.Command
	}
	s.QPs = append(s.QPs, q)
}

func (d *Device) status(choose func() []*nic.Bell, add func(*rdma.Status, *nic.Endpoint)) (s rdma.Status, err error) {
	var bells []*nic.Bell
	err = d.do(func() error {
		info := d.link.Info()
		s = rdma.Status{
			Interface: d.port.Name, Up: d.port.Up, Addresses: d.port.Addresses, MTU: d.mtu,
			Backend: info.Backend, Mode: info.Mode, Reason: info.Reason, Queues: info.Queues, Offload: d.config.Offload,
			ICRCKernel: icrc.Kernel(), Regions: d.nic.Engine.Keys.Len(), Unshared: int(d.unshared.Load()), LostEvents: d.lostEvents,
			Counters: d.nic.Counters(), QPs: []rdma.QPStatus{}, TimeScale: d.TimeScale(),
		}
		if info.MaxTrain == 0 {
			s.Offload = rdma.OffloadOff
		} else if s.Offload == "" {
			s.Offload = rdma.OffloadAuto
		}
		bells = choose()
		return nil
	})
	for _, bell := range bells {
		for first, more := 0, true; more && err == nil; first += page {
			s.QPs = slices.Grow(s.QPs, page) // so that the loop never copies the list
			err = d.do(func() error {
				more = bell.Visit(first, page, func(e *nic.Endpoint) { add(&s, e) })
				return nil
			})
		}
	}
	return s, err
}

// Status returns the queue pair's state and counts.
func (q *queuePair) Status() (s rdma.QPStatus, err error) {
	err = q.do(func(e *nic.Endpoint) error { s = statusOf(e); return nil })
	return s, err
}

func statusOf(e *nic.Endpoint) rdma.QPStatus {
	s := rdma.QPStatus{
		QPN: e.Number, Transport: e.Transport.String(), State: e.State().String(), MTU: e.MTU(),
		RemoteQPN: e.Attributes().RemoteQPN, InFlight: e.InFlight(), Rate: e.Pacer.Rate(), Stats: e.Stats,
	}
	if path := e.Path(); path != nil {
		s.Peer = path.Hop().Destination
	}
	if err := e.Failure(); err != nil {
		s.Error = err.Error()
	}
	return s
}
