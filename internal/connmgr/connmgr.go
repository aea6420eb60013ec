// Package connmgr turns control datagrams into RDMA WRITEs. Package datagram parses them and package
// policy judges them; here each loc_qpn gets a worker, which runs its starts in order.
package connmgr

import (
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
	"github.com/roced/roced/internal/device"
)

// StallLimit is how long a transfer may go without a new acknowledgement. It ends what the transport
// would retry for ever: a peer that is never ready for the immediate.
const StallLimit = 10 * time.Second

// Config sets up a Manager.
type Config struct {
	policy.Rules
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

	mutex   sync.Mutex
	table   *policy.Table
	workers map[bth.QPN]*worker
	sockets Port
}

// New makes a manager, for a checked configuration. Close it before the device.
func New(d *device.Device, config Config, log *zap.Logger) *Manager {
	m := &Manager{config: config, device: d, journal: newJournal(log), stallLimit: d.TimeScale().Stretch(StallLimit), workers: map[bth.QPN]*worker{}}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.table = policy.New(config.Rules, m.closeWorker)
	return m
}

// Serve takes over a bound port, and frees any earlier one.
func (m *Manager) Serve(sockets Port) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.sockets.Close()
	m.sockets = sockets
	for _, s := range sockets {
		m.goroutines.Go(func() { s.serve(m.Deliver) })
	}
}

// Deliver takes one datagram, and keeps no hold on its payload.
func (m *Manager) Deliver(from, to netip.Addr, payload []byte) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.ctx.Err() != nil {
		return
	}
	start, refusal := m.table.Admit(m.device.TimeScale().Now(), m.device.Port(), policy.Arrival{From: from, To: to, Payload: payload})
	var w *worker
	if start != nil {
		w = m.workerFor(start.QP.LocalQPN)
		refusal = w.reserve()
		if refusal != "" {
			m.table.Finish(m.device.TimeScale().Now(), start.QP.LocalQPN)
			start = nil
		}
	}
	m.journal.datagram(from, payload, refusal)
	if start != nil {
		w.starts <- m.journal.queue(start, m.config) // the policy's bound is the channel's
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
	s.Senders = m.table.Senders()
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
