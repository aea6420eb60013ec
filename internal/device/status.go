package device

import (
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/qp"
)

// Status is a snapshot of a device.
type Status struct {
	Interface  string         `json:"interface"`
	Up         bool           `json:"up"`
	Addresses  []netip.Prefix `json:"addresses"`
	Backend    string         `json:"backend"`
	Mode       string         `json:"mode"`
	Reason     string         `json:"reason"`
	Queues     int            `json:"queues"`
	Offload    nic.Offload    `json:"offload"` // "off" also on a link that has no trains
	MTU        bth.MTU        `json:"path_mtu"`
	ICRCKernel string         `json:"icrc_kernel"`
	Regions    int            `json:"regions"`
	LostEvents uint64         `json:"lost_events"`
	Counters   nic.Counters   `json:"counters"`
	QPs        []QPStatus     `json:"qps"`
}

// QPStatus is a snapshot of a queue pair.
type QPStatus struct {
	QPN       bth.QPN    `json:"qpn"`
	Transport string     `json:"transport"`
	State     string     `json:"state"`
	Peer      netip.Addr `json:"peer,omitzero"`
	RemoteQPN bth.QPN    `json:"remote_qpn,omitzero"`
	MTU       bth.MTU    `json:"path_mtu"`
	InFlight  int        `json:"in_flight"`
	// Rate is the limit in force, fixed or from congestion, in bits a second.
	Rate  float64 `json:"rate_limit,omitzero"`
	Error string  `json:"error,omitzero"`
	qp.Stats
}

// Status returns the device's state, counters and queue pairs.
func (d *Device) Status() (s Status, err error) {
	err = d.do(func() error {
		info := d.link.Info()
		s = Status{
			Interface: d.port.Name, Up: d.port.Up, Addresses: d.port.Addresses, MTU: d.mtu,
			Backend: info.Backend, Mode: info.Mode, Reason: info.Reason, Queues: info.Queues, Offload: d.config.Offload,
			ICRCKernel: icrc.Kernel(), Regions: d.nic.Engine.Keys.Len(), LostEvents: d.lostEvents,
			Counters: d.nic.Counters(), QPs: []QPStatus{},
		}
		if info.MaxTrain == 0 {
			s.Offload = nic.OffloadOff
		} else if s.Offload == "" {
			s.Offload = nic.OffloadAuto
		}
		for _, e := range d.nic.Endpoints() {
			s.QPs = append(s.QPs, statusOf(e))
		}
		return nil
	})
	return s, err
}

// Status returns the queue pair's state and counts.
func (q *QP) Status() (s QPStatus, err error) {
	err = q.do(func(e *nic.Endpoint) error { s = statusOf(e); return nil })
	return s, err
}

func statusOf(e *nic.Endpoint) QPStatus {
	s := QPStatus{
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
