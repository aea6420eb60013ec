// Package device is the one way into the engine: verbs on a NIC. Control verbs may be called from any
// goroutine and run on the engine's loop, between batches. Posting and polling touch only the rings;
// each queue takes one goroutine at a time on its user's side.
package device

import (
	"context"
	cryptorand "crypto/rand"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/blocking"
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/slots"
)

// Config sets up a device.
type Config struct {
	// Interface, Backend and BusyPoll are Open's.
	Interface string
	Backend   string
	BusyPoll  bool
	// BeforeAttach, if set, is Open's last step before it touches the interface, for the caller's own checks
	// and ports. Its error ends Open. The table is closed when it returns.
	BeforeAttach func(route.Table) error
	// MTU caps the path MTU. Zero is the largest that the link carries.
	MTU     bth.MTU
	Offload rdma.Offload
	NoECN   bool
	// GoBackN sets the field of that name for every queue pair.
	GoBackN bool
	// RateLimit caps each queue pair that sets no limit of its own, in bits a second. Zero is none.
	RateLimit float64
	// TimeScale slows the timers of a device that runs its own loop.
	TimeScale clock.Scale
	// CPUs are where the loop may run. Empty is anywhere.
	CPUs []int
	// Seed makes numbers and keys repeat from run to run. Zero, for all but tests, makes them unguessable.
	Seed uint64
	Log  *zap.Logger
}

// Device is a software RoCE card on one interface.
type Device struct {
	config Config
	link   link.Link // beneath any wrapper
	routes route.Table

	// The loop's.
	tapped  link.Tapped
	nic     *nic.NIC
	random  *rand.Rand
	port    route.Port
	mtu     bth.MTU
	drivers []*driver
	napping []*atomic.Uint32 // the futexes of clients that this step has made completions for
	numbers uint32           // names completion queues and shared receive queues
	own     *Tenant
	tenants map[*Tenant]struct{}
	owners  map[subject]*Tenant
	handles slots.Table[nic.Path] // those of address handles

	blocking blocking.Caller

	stepped  bool
	calls    chan func()
	called   atomic.Bool
	waking   sync.RWMutex // keeps a wake-up off a link that is closing
	stopping bool
	stopped  chan struct{}
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	events     rdma.EventQueue
	toLog      chan rdma.Event
	lostEvents uint64
	unshared   atomic.Int64
}

var _ rdma.Device = (*Device)(nil)

// New starts a device on a link. It takes over the link and the routes, also when it fails.
func New(l link.Link, routes route.Table, config Config) (*Device, error) {
	d, err := NewStepped(l, routes, config)
	if err != nil {
		return nil, err
	}
	d.stepped = false
	var ctx context.Context
	ctx, d.cancel = context.WithCancel(context.Background())
	started := make(chan error)
	d.start(started)
	if err := <-started; err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.workers.Go(func() { d.follow(ctx) })
	d.workers.Go(func() { // lets the NIC use what the link's new backend can do
		select {
		case <-ctx.Done():
		case <-d.link.Info().Moved:
			_ = d.do(func() error { d.useLink(d.nic.Link()); return nil })
		}
	})
	d.workers.Go(func() { d.logEvents(ctx) })
	return d, nil
}

// NewStepped makes a device with no goroutine and no clock. Its one user calls Step, and any verb
// between steps. It does not follow route changes.
func NewStepped(l link.Link, routes route.Table, config Config) (*Device, error) {
	if config.Log == nil {
		config.Log = zap.NewNop()
	}
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], config.Seed)
	if config.Seed == 0 {
		_, _ = cryptorand.Read(seed[:]) // never fails
	}
	d := &Device{
		config: config, link: l, tapped: link.Tapped{Link: l}, routes: routes, random: rand.New(rand.NewChaCha8(seed)), stepped: true,
		calls: make(chan func(), 64), stopped: make(chan struct{}), cancel: func() {},
		events: make(chan rdma.Event, rdma.MaxEvents), toLog: make(chan rdma.Event, logBacklog),
	}
	d.nic = nic.New(l, nic.Config{
		Offload: config.Offload, NoECN: config.NoECN, Random: d.random, Report: d.report,
		Silent: func(p *nic.Path) { routes.Reprobe(p.Hop()) },
	})
	d.own = &Tenant{device: d, rings: heap{}, report: d.enqueue, bell: nic.Bell{Doorbell: new(queue.Doorbell)}}
	d.tenants, d.owners = map[*Tenant]struct{}{d.own: {}}, map[subject]*Tenant{}
	d.port = routes.Port()
	d.mtu = d.mtuWithin(d.port.MTU)
	if err := errors.Join(config.checkMTU(d.port, l.Info().MaxFrame), d.nic.SetAddresses(addressesOf(d.port))); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// taggedEthernet is the header of a frame with a VLAN tag.
const taggedEthernet = 18

// mtuWithin returns the largest path MTU that the link, a route's MTU and the configuration allow.
func (d *Device) mtuWithin(routeMTU int) bth.MTU {
	mtu := bth.MTUWithin(min(routeMTU, d.link.Info().MaxFrame-taggedEthernet))
	if d.config.MTU != 0 {
		return min(mtu, d.config.MTU)
	}
	return mtu
}

// Close stops the device and releases the interface. Work in progress ends without completions.
func (d *Device) Close() error {
	d.waking.Lock()
	again := d.stopping
	d.stopping = true
	d.waking.Unlock()
	if again {
		<-d.stopped
		return nil
	}
	d.cancel()
	if d.stepped {
		close(d.stopped)
	} else {
		d.stop()
	}
	d.workers.Wait()
	return errors.Join(d.nic.Close(), d.link.Close(), d.routes.Close())
}

// Port returns the interface's state.
func (d *Device) Port() route.Port { return d.routes.Port() }

// MTU returns the largest path MTU that a queue pair may use now.
func (d *Device) MTU() bth.MTU { return d.mtuWithin(d.Port().MTU) }

// TimeScale returns how much the timers are slowed. Whoever times the peer stretches their waits by it.
func (d *Device) TimeScale() clock.Scale { return max(d.config.TimeScale, 1) }

// RandomPSN returns a first PSN that nobody can guess.
func (d *Device) RandomPSN() (psn bth.PSN) {
	_ = d.do(func() error { psn = bth.PSN(d.random.Uint32()) & bth.MaxPSN; return nil })
	return psn
}

// WrapLink runs wrap on the loop with the device's own link, and uses the link that it returns: a wrapper,
// or the bare link again. A wrapper's Wait must end on the bare link's Wake. It is never closed.
func (d *Device) WrapLink(wrap func(bare link.Link) link.Link) error {
	return d.do(func() error { d.useLink(wrap(&d.tapped)); return nil })
}

// WrapLinks is WrapLink for the link between the device's own queue pairs too. A nil LoopWrapper leaves that bare.
func (d *Device) WrapLinks(wrap func(wire, loop link.Link) (link.Link, nic.LoopWrapper)) error {
	return d.do(func() error {
		wire, loop := wrap(&d.tapped, d.nic.Loopback())
		d.useLink(wire)
		d.nic.WrapLoopback(loop)
		return nil
	})
}

// Connections finds connected queue pairs for a link's wrapper. Its methods belong to the loop.
func (d *Device) Connections() nic.Connections { return d.nic }
