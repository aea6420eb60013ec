package device

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
)

// changingRoutes has the port that the test gave it last.
type changingRoutes struct {
	route.Table
	port    atomic.Pointer[route.Port]
	changes chan struct{}
}

func (r *changingRoutes) Port() route.Port         { return *r.port.Load() }
func (r *changingRoutes) Changes() <-chan struct{} { return r.changes }

func (r *changingRoutes) Resolve(ctx context.Context, source, destination netip.Addr) (route.Hop, error) {
	return route.Static(r.Port()).Resolve(ctx, source, destination)
}

func TestARouteChangeLetsTheLoopStepBetweenPages(t *testing.T) {
	const count, peers = 4*page + 1, 32 // of queue pairs, and of address handles
	port := route.Port{Name: "test", MTU: 1500, Up: true, Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24")}}
	moved, renumbered, narrowed := port, port, port
	narrowed.MTU = 1000
	moved.MAC = route.MAC{2, 0, 0, 0, 0, 1}
	renumbered.Addresses = []netip.Prefix{netip.MustParsePrefix("198.51.100.1/24")}

	for _, c := range []struct {
		name    string
		port    route.Port
		reaches int
	}{
		{"a new MAC reroutes every path", moved, 2*count + 1},
		{"a lost address fails every queue pair", renumbered, count},
		{"a smaller MTU fails every queue pair", narrowed, count},
	} {
		t.Run(c.name, func(t *testing.T) {
			routes := &changingRoutes{Table: route.Static(port), changes: make(chan struct{}, 1)}
			routes.port.Store(&port)
			wire, _ := link.NewMemoryPair(1 << 16)
			d := testenv.Must(New(wire, routes, Config{}))
			defer d.Close()
			pd, cq := testenv.Must(d.NewDomain()), testenv.Must(d.CreateCQ(1))
			connect := func(peer rdma.Address) {
				q := testenv.Must(pd.CreateQP(rdma.QPConfig{SendCQ: cq}))
				testenv.Check(q.Connect(t.Context(), rdma.Attributes{Address: peer, RemoteQPN: 2}))
			}
			var peer rdma.Address
			for i := range count {
				peer.Destination = netip.AddrFrom4([4]byte{192, 0, 2, byte(2 + i%peers)})
				testenv.Must(pd.CreateAddressHandle(t.Context(), peer))
				connect(peer)
			}
			routes.port.Store(&c.port)
			connect(peer) // has the new route before the device hears of it

			reached := func() (n int) {
				rerouted := func(path *nic.Path) {
					if path.Hop().SourceMAC == moved.MAC {
						n++
					}
				}
				d.handles.Visit(0, count, rerouted)
				for _, e := range d.nic.Endpoints() {
					if rerouted(e.Path()); e.State() == queue.Error {
						n++
					}
				}
				return n
			}
			ctx, cancel := context.WithTimeout(t.Context(), testenv.Deadline)
			defer cancel()
			announce := sync.OnceFunc(func() { routes.changes <- struct{}{} })
			var done, most int
			err := d.Drive(ctx, func(clock.Instant) (bool, error) {
				announce()
				inStep := reached() - done
				done, most = done+inStep, max(most, inStep)
				return done == c.reaches, nil
			})
			if err != nil || most > page {
				t.Errorf("%d of %d were reached, up to %d in a step: %v", done, c.reaches, most, err)
			}
		})
	}
}
