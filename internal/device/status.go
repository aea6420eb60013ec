package device

import (
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/rdma"
)

// Status returns the device's state, counters and queue pairs.
func (d *Device) Status() (s rdma.Status, err error) {
	err = d.do(func() error {
		info := d.link.Info()
		s = rdma.Status{
			Interface: d.port.Name, Up: d.port.Up, Addresses: d.port.Addresses, MTU: d.mtu,
			Backend: info.Backend, Mode: info.Mode, Reason: info.Reason, Queues: info.Queues, Offload: d.config.Offload,
			ICRCKernel: icrc.Kernel(), Regions: d.nic.Engine.Keys.Len(), LostEvents: d.lostEvents,
			Counters: d.nic.Counters(), QPs: []rdma.QPStatus{},
		}
		if info.MaxTrain == 0 {
			s.Offload = rdma.OffloadOff
		} else if s.Offload == "" {
			s.Offload = rdma.OffloadAuto
		}
		for _, e := range d.nic.Endpoints() {
			s.QPs = append(s.QPs, statusOf(e))
		}
		return nil
	})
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
