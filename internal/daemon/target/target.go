// Package target is the daemon's standing perftest server: its port, and the bounds on its clients.
package target

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/internal/route"
)

// Config sets up a Target. Its zero value is off.
type Config struct {
	// Port is zero for none.
	Port uint16
	// Bound, if set, is Port from Bind, which a target that is off takes over.
	Bound net.Listener
	// Memory is the most that all clients' buffers may come to.
	Memory uint64
	// Admits reports whether a host may use the target, at one of the port's addresses.
	Admits func(port route.Port, from, to netip.Addr) bool
}

// Status is a snapshot of a Target.
type Status struct {
	// Port is zero if the target is off.
	Port     uint16   `json:"port"`
	Clients  int      `json:"clients"`
	Memory   uint64   `json:"memory"`
	Counters Counters `json:"counters"`
}

// Counters count connections. Each that has ended is in one of the outcomes.
type Counters struct {
	Connections uint64 `json:"connections"`
	Served      uint64 `json:"served"`
	NotAllowed  uint64 `json:"not_allowed"`
	Evicted     uint64 `json:"evicted"`
	Failed      uint64 `json:"failed"`
}

// Target is a standing server for the one-way bandwidth tests, in which the server only offers memory. It
// serves many clients at once, and is safe for concurrent use.
type Target struct {
	device  *device.Device
	cm      ibcm.Provider
	log     *zap.Logger
	workers sync.WaitGroup

	mutex      sync.Mutex
	config     Config
	listeners  []io.Closer
	connecting map[netip.Addr]chan *ibcm.Request // by the host of a -R client
	clients    map[*client]bool
	memory     uint64
	counters   Counters
}

// New makes a target that is off. Close it before the device.
func New(d *device.Device, manager ibcm.Provider, log *zap.Logger) *Target {
	return &Target{device: d, cm: manager, log: log, connecting: map[netip.Addr]chan *ibcm.Request{}, clients: map[*client]bool{}}
}

var errOff = errors.New("the target was turned off, or no longer allows this client")

// Configure turns the target on or off, in the calling thread's network namespace, and ends the tests of
// clients that it no longer admits. If it fails, nothing has changed.
func (t *Target) Configure(config Config) error {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if config.Port != t.config.Port {
		listeners, err := t.listen(config.Port, config.Bound)
		if err != nil {
			return err
		}
		for _, old := range t.listeners {
			old.Close()
		}
		t.listeners = listeners
	}
	t.config = config
	for c := range t.clients {
		if !t.admits(c.remote, c.local) {
			c.end(errOff)
		}
	}
	return nil
}

const listenFailure = "answer perftest: %w (--perftest-port names another port; --perftest turns it on and off)"

// Bind takes a target's TCP port on an interface, which needs no device yet.
func Bind(iface string, port uint16) (net.Listener, error) {
	config := net.ListenConfig{Control: perftest.BindToDevice(iface)}
	tcp, err := config.Listen(context.Background(), "tcp", fmt.Sprint(":", port))
	if err != nil {
		return nil, fmt.Errorf(listenFailure, err)
	}
	return tcp, nil
}

func (t *Target) listen(port uint16, tcp net.Listener) (_ []io.Closer, err error) {
	if port == 0 {
		return nil, nil
	}
	if tcp == nil {
		if tcp, err = Bind(t.device.Port().Name, port); err != nil {
			return nil, err
		}
	}
	listener, err := ibcm.Listen(t.cm, bth.RC, netip.AddrPortFrom(netip.Addr{}, port), 0)
	if err != nil {
		return nil, errors.Join(fmt.Errorf(listenFailure, err), tcp.Close())
	}
	t.workers.Go(func() { t.accept(tcp) })
	t.workers.Go(func() { t.acceptCM(listener) })
	return []io.Closer{tcp, listener}, nil
}

func (t *Target) admits(remote, local netip.Addr) bool {
	return t.config.Port != 0 && t.config.Admits(t.device.Port(), remote, local)
}

// Close ends every test.
func (t *Target) Close() {
	_ = t.Configure(Config{}) // only listening can fail
	t.workers.Wait()
}

// Status returns the counters.
func (t *Target) Status() Status {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return Status{Port: t.config.Port, Clients: len(t.clients), Memory: t.memory, Counters: t.counters}
}

func (t *Target) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of descriptors or memory, which passes
			time.Sleep(50 * time.Millisecond)
			continue
		}
		host := func(a net.Addr) netip.Addr { return a.(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("") }
		c := t.add(host(conn.RemoteAddr()), host(conn.LocalAddr()))
		if c == nil {
			conn.Close()
			continue
		}
		t.workers.Go(func() {
			defer conn.Close()
			outcome, err := perftest.ServeTCP(c.ctx, t.device, c, conn, c.local)
			t.finish(c, outcome, err)
		})
	}
}

// finish removes a client, and logs how its test went.
func (t *Target) finish(c *client, outcome perftest.Outcome, err error) {
	t.remove(c, err)
	if err != nil {
		t.log.Warn("perftest client not served", zap.Stringer("client", c.remote), zap.Error(err))
		return
	}
	fields := []zap.Field{zap.Stringer("client", c.remote), zap.Stringer("version", outcome.Version), zap.Int("qps", outcome.QPs)}
	if b := outcome.Bandwidth; b != nil {
		fields = append(fields, zap.Int("size", outcome.Size), zap.Uint64("iterations", outcome.Iterations), zap.Float64("gbit_per_second", math.Round(b.AverageGbps*1e3)/1e3))
	}
	t.log.Info("perftest client served", fields...)
}
