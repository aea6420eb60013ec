// Package connmgr turns control datagrams into RDMA WRITEs and SENDs. Package datagram parses them and package
// policy judges them. Here each loc_qpn of the 44-byte format gets a worker, and each open QP of the 64-byte
// format a connection; both run their starts in order.
package connmgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/connmgr/source"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/device"
)

// StallLimit is how long a transfer may go without a new acknowledgement. It ends what the transport
// would retry for ever: a peer that is never ready for the immediate.
const StallLimit = 10 * time.Second

// Format says which control datagram is served. The zero value is Format44.
type Format string

// The formats.
const (
	Format44   Format = "44"
	Format64   Format = "64"
	FormatBoth Format = "both"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *Format) UnmarshalText(text []byte) error {
	switch format := Format(text); format {
	case Format44, Format64, FormatBoth, "":
		*f = format
		return nil
	}
	return fmt.Errorf("%q is not a format of the control datagram: use 44, 64 or both", text)
}

// Config sets up a Manager.
type Config struct {
	policy.Rules
	Format Format
	// PoolSize is how many QPs the 64-byte format has. Zero is the FPGA's number. Reconfigure leaves it alone.
	PoolSize int
	// Source is the file to send from. Empty is the 64-bit counter pattern.
	Source string
	// MaxMessage is the longest WRITE.
	MaxMessage uint64
	// ReloadPSN begins every start at rem_psn, as the FPGA does.
	ReloadPSN bool
}

// Check names, by its flag, a setting that cannot work.
func (c *Config) Check() (setting string, err error) {
	if c.MaxMessage == 0 || c.MaxMessage > bth.MaxMessage {
		return "max-message", fmt.Errorf("--max-message is %d; it must be from 1 to %d (2GiB)", c.MaxMessage, uint64(bth.MaxMessage))
	}
	for _, prefix := range c.Allow {
		if !prefix.IsValid() || prefix.Addr().Is4In6() {
			return "allow", fmt.Errorf("--allow %v can match nobody: write a subnet as 192.0.2.0/24 or 2001:db8::/64", prefix)
		}
	}
	if c.Source == "" {
		return "", nil
	}
	if c.Format == Format64 {
		return "source", errors.New("--source serves only the 44-byte datagram, since the 64-byte one has no offset: use --control-format 44 or both")
	}
	if len(c.Allow) == 0 {
		return "source", errors.New("--source needs --allow, since the control datagram has no authentication: list who may read the file")
	}
	file, err := source.Open(c.Source, 0, 0, func() {})
	if err != nil {
		return "source", fmt.Errorf("--source: %w", err)
	}
	file.Close()
	return "", nil
}

// Manager obeys control datagrams on one device. It is safe for concurrent use.
type Manager struct {
	config     Config
	device     *device.Device
	journal    *journal
	stallLimit time.Duration
	ctx        context.Context
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mutex       sync.Mutex
	table       *policy.Table
	workers     map[bth.QPN]*worker
	pool        *policy.Pool
	connections connections
	sockets     Port
}

// New makes a manager, for a checked configuration. Close it before the device.
func New(d *device.Device, config Config, log *zap.Logger) *Manager {
	m := &Manager{config: config, device: d, journal: newJournal(log), stallLimit: d.TimeScale().Stretch(StallLimit), workers: map[bth.QPN]*worker{}}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.table = policy.New(config.Rules, m.closeWorker)
	m.connections = connections{manager: m, open: map[bth.QPN]*connection{}}
	m.pool = policy.NewPool(cmp.Or(config.PoolSize, policy.DefaultPoolSize), m.connections)
	m.goroutines.Go(m.expire)
	return m
}

// expire closes abandoned QPs until the manager closes.
func (m *Manager) expire() {
	ticker := time.NewTicker(policy.Lease)
	defer ticker.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		}
		m.mutex.Lock()
		if m.ctx.Err() == nil {
			m.pool.Expire(m.device.TimeScale().Now())
		}
		m.mutex.Unlock()
	}
}

// Serve takes over a bound port, and frees any earlier one.
func (m *Manager) Serve(sockets Port) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.sockets.Close()
	m.sockets = sockets
	for _, s := range sockets {
		m.goroutines.Go(func() { s.serve(m.answer) })
	}
}

func (m *Manager) answer(from netip.AddrPort, to netip.Addr, payload []byte) {
	if answer := m.Exchange(from, to, payload); answer.To.IsValid() {
		m.journal.reply(answer.To, sendReply(m.device.Port().Name, answer))
	}
}

// Deliver is Exchange for a caller that wants no reply.
func (m *Manager) Deliver(from, to netip.Addr, payload []byte) {
	m.Exchange(netip.AddrPortFrom(from, 0), to, payload)
}

// Exchange takes one datagram, and keeps no hold on its payload. It returns the reply to send, if there is one.
func (m *Manager) Exchange(from netip.AddrPort, to netip.Addr, payload []byte) (answer policy.Answer) {
	a := policy.Arrival{From: from.Addr(), To: to, Payload: payload}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	switch format := m.config.Format; {
	case m.ctx.Err() != nil:
	case format == Format64, format == FormatBoth && len(a.Payload) == datagram.Size64:
		var refusal policy.Refusal
		answer, refusal = m.pool.Admit(m.device.TimeScale().Now(), m.config.Rules, m.device.Port(), a, from.Port())
		m.journal.datagram(a.From, a.Payload, refusal)
	default:
		m.admit44(a)
	}
	return answer
}

func (m *Manager) admit44(a policy.Arrival) {
	start, refusal := m.table.Admit(m.device.TimeScale().Now(), m.device.Port(), a)
	var w *worker
	if start != nil {
		w = m.workerFor(start.QP.LocalQPN)
		refusal = w.reserve()
		if refusal != "" {
			m.table.Finish(m.device.TimeScale().Now(), start.QP.LocalQPN)
			start = nil
		}
	}
	m.journal.datagram(a.From, a.Payload, refusal)
	if start != nil {
		w.starts <- m.journal.queue(newJob(start, m.config)) // the policy's bound is the channel's
	}
}

func (m *Manager) workerFor(qpn bth.QPN) *worker {
	w := m.workers[qpn]
	if w != nil {
		return w
	}
	domain, _ := m.device.NewDomain() // fails only through the daemon
	w = &worker{manager: m, number: qpn, starts: make(chan *job, policy.MaxStartsPerQP), domain: domain}
	m.workers[qpn] = w
	m.goroutines.Go(func() {
		for t := range w.starts {
			outcome := w.transfer(m.ctx, t)
			m.mutex.Lock()
			m.table.Finish(m.device.TimeScale().Now(), qpn)
			m.journal.end(t, outcome)
			m.mutex.Unlock()
		}
	})
	return w
}

// closeWorker is for a worker with no start.
func (m *Manager) closeWorker(qpn bth.QPN) {
	close(m.workers[qpn].starts)
	m.workers[qpn].close()
	delete(m.workers, qpn)
}

// Status returns the counters and the transfers.
func (m *Manager) Status() Status {
	s := m.journal.status()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	s.Format, s.Senders, s.OpenQPs = cmp.Or(m.config.Format, Format44), m.table.Senders(), m.pool.Open()
	for _, socket := range m.sockets {
		s.Port = socket.port
		s.Counters.SocketOverflow += uint64(socket.overflow.Load())
	}
	return s
}

// Close cancels the transfers, each with its log line, and frees the port and the queue pairs.
func (m *Manager) Close() {
	m.mutex.Lock()
	m.cancel()
	workers := m.workers
	m.workers = nil
	m.sockets.Close()
	for _, w := range workers {
		close(w.starts)
	}
	for _, c := range m.connections.open {
		c.close()
	}
	clear(m.connections.open)
	m.mutex.Unlock()
	m.goroutines.Wait()
	for _, w := range workers {
		w.close()
	}
}

// Reconfigure gives later datagrams a checked configuration. Starts that were accepted keep theirs.
func (m *Manager) Reconfigure(config Config) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.config = config
	m.table.SetRules(config.Rules)
}

// Move listens on another port instead, or on none for zero. If it fails, the old port stays.
func (m *Manager) Move(port uint16) error {
	m.mutex.Lock()
	same := len(m.sockets) == 0 && port == 0 || len(m.sockets) > 0 && m.sockets[0].port == port
	m.mutex.Unlock()
	if same {
		return nil
	}
	sockets, err := Bind(m.device.Port().Name, port)
	if err == nil {
		m.Serve(sockets)
	}
	return err
}
