package connmgr

import (
	"net/netip"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr/policy"
)

// Status is a snapshot of a Manager.
type Status struct {
	// Port is zero if the manager does not listen.
	Port uint16 `json:"port"`
	// Format is the datagram that is served: 44, 64 or both.
	Format Format `json:"format"`
	// OpenQPs are those of the 64-byte format's pool.
	OpenQPs  int      `json:"open_qps"`
	Senders  int      `json:"senders"`
	Queued   int      `json:"queued_starts"`
	Counters Counters `json:"counters"`
	// Refused has a count for every kind of refusal.
	Refused map[policy.Refusal]uint64 `json:"refused"`
	// Transfers are the last to have ended, in that order, and then those that are running.
	Transfers []Transfer `json:"transfers"`
}

// Counters count datagrams, and transfers by outcome.
type Counters struct {
	Datagrams         uint64 `json:"datagrams"`
	SocketOverflow    uint64 `json:"socket_overflow"`
	Starts            uint64 `json:"starts"`
	Complete          uint64 `json:"transfers_complete"`
	PossiblyDuplicate uint64 `json:"transfers_possibly_duplicate"`
	Failed            uint64 `json:"transfers_failed"`
	Cancelled         uint64 `json:"transfers_cancelled"`
	Opened            uint64 `json:"qps_opened"`
	Closed            uint64 `json:"qps_closed"`
	Expired           uint64 `json:"qps_expired"`
	Replies           uint64 `json:"replies"`
	UnsentReplies     uint64 `json:"replies_unsent"`
}

// Outcome is how a transfer stands.
type Outcome string

// The outcomes.
const (
	Running  Outcome = "running"
	Complete Outcome = "complete"
	// PossiblyDuplicate was acknowledged, but on PSNs that the peer had acknowledged before. Unless its
	// queue pair was reset in between, the peer has discarded the data.
	PossiblyDuplicate Outcome = "possibly duplicate"
	Failed            Outcome = "failed"
	Cancelled         Outcome = "cancelled"
)

// Transfer is what became of one start.
type Transfer struct {
	// ID counts accepted starts from 1.
	ID          uint64     `json:"id"`
	Outcome     Outcome    `json:"outcome"`
	Error       string     `json:"error,omitzero"`
	Sender      netip.Addr `json:"sender"`
	Destination netip.Addr `json:"destination"`
	LocalQPN    bth.QPN    `json:"loc_qpn"`
	RemoteQPN   bth.QPN    `json:"rem_qpn"`
	FirstPSN    bth.PSN    `json:"first_psn"`
	Length      uint32     `json:"length"`
	// Count and Operation are those of a 64-byte start, whose Length is that of each message.
	Count     uint32 `json:"count,omitzero"`
	Operation string `json:"operation,omitzero"`
	// Bytes is how much the peer has acknowledged.
	Bytes         uint64    `json:"bytes"`
	Retransmitted uint64    `json:"retransmitted_packets"`
	Began         time.Time `json:"began"`
	Seconds       float64   `json:"seconds"`
	// Rate is of acknowledged payload.
	Rate float64 `json:"gbit_per_second"`
}

// Total returns how many bytes were asked for.
func (t *Transfer) Total() uint64 {
	if t.Operation == "" {
		return uint64(t.Length)
	}
	return uint64(t.Length) * uint64(t.Count)
}
