package ibcm

import (
	"net/netip"
	"slices"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm/mad"
)

// listenerGrace is how long an early request waits. It is well within the peer's time-out.
const listenerGrace = 2 * time.Second

// earlyRequests wait for a server that is between two listeners. perftest's server closes the listener of
// its control connection, tells the client to go on, and only then listens again on the same port. The kernel
// listens within microseconds, where a program's calls to the daemon can lose that race, and a refused
// client crashes. So a host that has a connection to a port is not refused there at once. Nor is a request
// for a port that is bound and unused: qperf's server names its port to the client before it listens.
type earlyRequests struct {
	guests map[guest]int
	held   []earlyRequest // oldest first
	timer  clock.Timer
}

// guest is a host with a port of ours, in any port space: the control connection of a UD test is RC.
type guest struct {
	address netip.Addr
	port    uint16
}

type earlyRequest struct {
	arrival
	service uint64
	message mad.Datagram
}

func (id *ID) guest() guest { return guest{id.hop.Destination, id.local.Port()} }

func (id *ID) leaveGuests() {
	if guests := id.m.early.guests; id.admitted {
		guests[id.guest()]--
		if guests[id.guest()] == 0 {
			delete(guests, id.guest())
		}
	}
}

// holdIfEarly reports whether the request was put aside.
func (m *Manager) holdIfEarly(a *arrival, service uint64, request mad.Message) bool {
	e := &m.early
	portIs := func(s state) bool {
		return slices.ContainsFunc(m.ports[service], func(id *ID) bool { return id.state == s })
	}
	isGuest := e.guests[guest{a.back.Destination, uint16(service)}] > 0
	if a.waited || len(e.held) == MaxEarly || portIs(listening) || !isGuest && !portIs(idle) {
		return false
	}
	e.held = append(e.held, earlyRequest{arrival: *a, service: service})
	e.held[len(e.held)-1].message.Write(a.transaction, request)
	m.port.Timers().FireBy(&e.timer, a.now.Add(listenerGrace))
	return true
}

func (m *Manager) expireEarly(now clock.Instant) {
	m.releaseEarly(now, func(r *earlyRequest) bool { return r.now.Add(listenerGrace) <= now })
}

// releaseEarly answers the requests that are due as if they came now.
func (m *Manager) releaseEarly(now clock.Instant, due func(*earlyRequest) bool) {
	e := &m.early
	kept := e.held[:0]
	for i := range e.held {
		if r := &e.held[i]; due(r) {
			r.now, r.waited = now, true
			m.take(&r.arrival, &r.message)
		} else {
			kept = append(kept, *r)
		}
	}
	m.port.Timers().Stop(&e.timer)
	e.held = nil
	if len(kept) > 0 {
		e.held = kept
		m.port.Timers().FireBy(&e.timer, kept[0].now.Add(listenerGrace))
	}
}
