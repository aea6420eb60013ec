package rdma

import (
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/queue"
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
	Offload    Offload        `json:"offload"` // "off" also on a link that has no trains
	MTU        bth.MTU        `json:"path_mtu"`
	ICRCKernel string         `json:"icrc_kernel"`
	TimeScale  clock.Scale    `json:"time_scale"`
	Regions    int            `json:"regions"`
	Unshared   int            `json:"unshared_regions"` // of C programs, on the slower way
	LostEvents uint64         `json:"lost_events"`
	Counters   Counters       `json:"counters"`
	QPs        []QPStatus     `json:"qps"`

	// ByState counts the queue pairs in each state. It is a summary's, in place of QPs.
	ByState [queue.Error + 1]int `json:"-"`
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
	// PID and Command name the client's process, as far as the daemon can see it. The daemon's own have neither.
	PID     int    `json:"pid,omitzero"`
	Command string `json:"command,omitzero"`
	Stats
}

// Offload says when packets leave in trains, on a link that can send them.
type Offload string

// The settings. The zero value is OffloadAuto.
const (
	OffloadAuto Offload = "auto" // to peers that have shown that they take trains
	OffloadOn   Offload = "on"
	OffloadOff  Offload = "off"
)
