// Package ibcm is the InfiniBand connection manager with IP addressing, as Linux's rdma_cm speaks it.
//
// A Manager is a state machine on a device's loop, with no clock of its own. Its IDs and
// channels mirror librdmacm's, and like Linux's it never touches a queue pair: it says which attributes the
// two ends have agreed on. Dial and Listen are the short way for Go programs.
package ibcm

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/slots"
)

// The limits.
const (
	// MaxIDs bounds the IDs that one client holds.
	MaxIDs = 1 << 14
	// MaxBacklog bounds the requests that wait for one listener's program to take them.
	MaxBacklog = 1 << 10
	// MaxWaiting bounds those of all one client's listeners.
	MaxWaiting = 1 << 12
	// MaxEarly bounds the requests that wait for a server to listen.
	MaxEarly = MaxBacklog
	// MaxLingering bounds the connections that are still closing, or in time-wait, after their IDs have gone.
	MaxLingering = 1 << 14
	// MaxStrayAnswers bounds the answers each second to messages that belong to no connection.
	MaxStrayAnswers = 1 << 12
	// MaxUnread is how many of an ID's events may be unread before it refuses a call that would add one.
	MaxUnread = 1 << 8
)

// Port is what a Manager needs of a device. See device.Management.
type Port interface {
	Attach(agent rdma.Agent) error
	Do(f func(now clock.Instant) error) error
	Stopped() <-chan struct{}
	Log() *zap.Logger
	Port() route.Port
	Resolve(ctx context.Context, address rdma.Address) (route.Hop, error)

	// The loop's.
	Send(hop route.Hop, marks rdma.Marks, payload []byte) bool
	Timers() *clock.Timers
	Random() uint32
	Owns(address netip.Addr) bool
	PathMTU(hop route.Hop) bth.MTU
	Received(number bth.QPN) uint64
}

// Manager is a device's connection manager. Its methods, and those of its clients, channels and IDs, may be
// called from any goroutine but the device's loop.
type Manager struct {
	port Port
	guid uint64
	own  *Client // for OpenEndpoint
	done chan struct{}

	refusals chan mtuRefusal // for the log

	// The loop's.
	clients   map[*Client]struct{}
	ids       slots.Table[ID]  // every client's
	ports     map[uint64][]*ID // by service ID
	byLocalID map[uint32]*ID
	byPeerID  map[peerKey]*ID
	byPeerQPN map[peerKey]*ID
	early     earlyRequests
	lingering int
	serial    uint64
	strays    *rate.Limiter
	counters  Counters
	closed    bool
	scratch   scratch
}

// peerKey names a peer's communication ID or queue pair. With the address in it, one host cannot end
// another's connections by claiming its GUID.
type peerKey struct {
	address  netip.Addr
	guid     uint64
	number   uint32
	datagram bool
}

// New starts the connection manager of a device, which can have only one. It ends with the device; Close
// it first, so that peers are told.
func New(port Port) (*Manager, error) {
	m := &Manager{
		port: port, guid: GUID(port.Port().MAC), clients: map[*Client]struct{}{}, ports: map[uint64][]*ID{},
		byLocalID: map[uint32]*ID{}, byPeerID: map[peerKey]*ID{}, byPeerQPN: map[peerKey]*ID{},
		done: make(chan struct{}), refusals: make(chan mtuRefusal, maxUnlogged),
		strays: rate.NewLimiter(MaxStrayAnswers, MaxStrayAnswers),
	}
	m.early = earlyRequests{guests: map[guest]int{}, timer: clock.Timer{Fire: m.expireEarly}}
	m.own = m.newClient(true)
	if err := port.Attach(m.receive); err != nil {
		return nil, err
	}
	go m.logRefusals(port.Log())
	return m, nil
}

// GUID returns the node GUID of a port: its MAC as a modified EUI-64, as Soft-RoCE makes it.
func GUID(mac route.MAC) uint64 {
	return binary.BigEndian.Uint64([]byte{mac[0] ^ 2, mac[1], mac[2], 0xFF, 0xFE, mac[3], mac[4], mac[5]})
}

// Close ends every ID, tells each peer once and frees queue pair 1.
func (m *Manager) Close() {
	err := m.do(func(now clock.Instant) error {
		for c := range m.clients {
			c.close(now)
		}
		for _, id := range m.byLocalID {
			id.forget()
		}
		m.releaseEarly(now, func(*earlyRequest) bool { return true })
		m.closed = true
		close(m.done)
		return nil
	})
	if err == nil {
		_ = m.port.Attach(nil) // fails only on a closed device
	}
}

func (m *Manager) do(f func(now clock.Instant) error) error {
	return m.port.Do(func(now clock.Instant) error {
		if m.closed {
			return rdma.ErrClosed
		}
		return f(now)
	})
}

// answerStray answers a message that leaves no state behind, the way it came.
func (m *Manager) answerStray(a *arrival, message mad.Message) {
	if !m.strays.AllowN(time.Unix(0, int64(a.now)), 1) {
		m.counters.AnswersLimited++
		return
	}
	m.scratch.out.Write(a.transaction, message)
	m.transmit(a.back, rdma.Marks{}, &m.scratch.out)
}

func (m *Manager) transmit(hop route.Hop, marks rdma.Marks, d *mad.Datagram) bool {
	if !m.port.Send(hop, marks, d[:]) {
		m.counters.LinkFull++
		return false
	}
	m.counters.Sent++
	return true
}

// refusal is an error with the errno that librdmacm gives for it.
type refusal struct {
	text  string
	errno syscall.Errno
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.errno }

func refuse(errno syscall.Errno, format string, args ...any) error {
	return refusal{fmt.Sprintf(format, args...), errno}
}
