package device

import (
	"errors"
	"net/netip"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// Management is queue pair 1, for a connection manager that runs on the device's loop. Send, Timers, Owns
// and Received belong to the loop: call them from the agent, from a timer or within Do.
type Management struct{ *Device }

// Management returns the device's queue pair 1.
func (d *Device) Management() Management { return Management{d} }

// Attach gives every datagram for queue pair 1 to an agent, which runs on the loop. Nil ends that.
func (m Management) Attach(agent rdma.Agent) error {
	return m.do(func() error {
		if agent != nil && m.nic.HasAgent() {
			return errors.New("the device already has a connection manager")
		}
		m.nic.SetAgent(agent)
		return nil
	})
}

// Do runs f on the loop and waits for it. It must not block or call a control verb.
func (m Management) Do(f func(now clock.Instant) error) error {
	return m.do(func() error {
		if m.stepped {
			return f(m.nic.Now())
		}
		return f(m.config.TimeScale.Now())
	})
}

// Log returns the device's log. Writing to it may block, so the loop must not.
func (m Management) Log() *zap.Logger { return m.config.Log }

// Stopped is closed once the device is.
func (m Management) Stopped() <-chan struct{} { return m.stopped }

// Random returns an unguessable number, unless the device has a seed. It belongs to the loop.
func (m Management) Random() uint32 { return m.random.Uint32() }

// PathMTU returns the largest path MTU along a hop. A hop with no MTU has the link's. It belongs to the loop.
func (m Management) PathMTU(hop route.Hop) bth.MTU {
	if hop.MTU == 0 {
		return m.mtu
	}
	return m.mtuWithin(hop.MTU)
}

// Send sends one datagram, and reports whether the link had room.
func (m Management) Send(hop route.Hop, marks rdma.Marks, payload []byte) bool {
	return m.nic.SendManagement(hop, marks, payload)
}

// Timers returns the loop's timers.
func (m Management) Timers() *clock.Timers { return &m.nic.Engine.Timers }

// Owns reports whether an address is the port's.
func (m Management) Owns(address netip.Addr) bool { return m.port.Owns(address) }

// Received returns how many packets a queue pair has had from its peer.
func (m Management) Received(number bth.QPN) uint64 {
	if e := m.nic.Endpoint(number); e != nil {
		return e.Stats.ReceivedPackets
	}
	return 0
}

// HasQP reports whether a queue pair has the number.
func (d *Device) HasQP(number bth.QPN) (exists bool) {
	_ = d.do(func() error { exists = d.nic.Endpoint(number) != nil; return nil }) // a closed device has none
	return exists
}
