package ibcm

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/roced/roced/internal/clock"
)

// Counters count messages, outcomes and every way in which a message is dropped.
type Counters struct {
	Received      uint64 `json:"received"`
	Sent          uint64 `json:"sent"`
	Retransmitted uint64 `json:"retransmitted"`

	Requests       uint64 `json:"requests"` // handed to a listener
	Established    uint64 `json:"established"`
	Disconnected   uint64 `json:"disconnected"`
	Rejected       uint64 `json:"rejected"` // by a program here
	RejectedByPeer uint64 `json:"rejected_by_peer"`
	TimedOut       uint64 `json:"timed_out"`

	Malformed      uint64 `json:"malformed"`
	Unmatched      uint64 `json:"unmatched"` // for no connection of that peer's, or in the wrong state
	Duplicates     uint64 `json:"duplicates"`
	NoListener     uint64 `json:"no_listener"`
	BadRequest     uint64 `json:"bad_request"` // addresses, transport, partition or alternate path
	BadMTU         uint64 `json:"bad_mtu"`
	Stale          uint64 `json:"stale"`
	BacklogFull    uint64 `json:"backlog_full"`
	AnswersLimited uint64 `json:"answers_limited"`
	LinkFull       uint64 `json:"link_full"`
}

// Status is a snapshot of a Manager.
type Status struct {
	// IDs counts those that programs hold or have yet to take.
	IDs int `json:"ids"`
	// Connections counts those that are established.
	Connections int `json:"connections"`
	// Lingering counts connections that are closing or in time-wait, and have no ID any more.
	Lingering int              `json:"lingering"`
	Listeners []ListenerStatus `json:"listeners"`
	Counters  Counters         `json:"counters"`
}

// ListenerStatus is a snapshot of a listener.
type ListenerStatus struct {
	Space   string         `json:"space"`
	Address netip.AddrPort `json:"address"`
	Waiting int            `json:"waiting"`
	Backlog int            `json:"backlog"`
}

// statusPage is how many IDs a status reads in one step of the loop, which moves no packet meanwhile.
const statusPage = 256

// Status returns the listeners and the counts. IDs that are made or closed meanwhile may be missed.
func (m *Manager) Status() (s Status, err error) {
	for first, more := 0, true; more && err == nil; first += statusPage {
		s.Listeners = slices.Grow(s.Listeners, statusPage) // so that the loop never copies the list
		err = m.do(func(clock.Instant) error {
			s.Lingering, s.Counters = m.lingering, m.counters
			more = m.ids.Visit(first, statusPage, s.add)
			return nil
		})
	}
	slices.SortFunc(s.Listeners, func(a, b ListenerStatus) int {
		return cmp.Or(cmp.Compare(a.Space, b.Space), a.Address.Compare(b.Address))
	})
	return s, err
}

func (s *Status) add(id *ID) {
	s.IDs++
	switch id.state {
	case established:
		s.Connections++
	case listening:
		s.Listeners = append(s.Listeners, ListenerStatus{id.space.String(), id.local, id.waiting, id.backlog})
	}
}
