package ibcm_test

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"go.uber.org/zap"
	"pgregory.net/rapid"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

const port = 7174

// world is two managers, a clock and a wire on which nothing moves by itself.
type world struct {
	t      rapid.TB
	now    clock.Instant
	timers clock.Timers
	wire   []letter
	a, b   *host
}

type letter struct {
	mad.Datagram
	from, to netip.Addr
	sent     clock.Instant
}

func (l letter) Message() mad.Message { return l.Datagram.Message() }

// host is a ibcm.Port with one client and one channel.
type host struct {
	*ibcm.Manager
	w        *world
	address  netip.Addr
	routes   route.Table
	random   *rand.Rand
	agent    rdma.Agent
	mtu      bth.MTU
	full     bool // the link
	mute     bool
	received uint64 // by every queue pair
	client   *ibcm.Client
	channel  *ibcm.Channel

	afterStep func() // follows each call on the loop, except those that it makes itself
}

func newWorld(t rapid.TB) *world {
	w := &world{t: t}
	w.a, w.b = w.newHost(1), w.newHost(2)
	return w
}

func (w *world) newHost(number byte) *host {
	h := &host{w: w, address: netip.AddrFrom4([4]byte{192, 0, 2, number}), random: rand.New(rand.NewPCG(uint64(number), uint64(w.now))), mtu: 1024}
	h.routes = route.Static(portOf(1500, h.address, netip.AddrFrom4([4]byte{198, 51, 100, number})))
	h.Manager = must(ibcm.New(h))
	h.client = must(h.NewClient(false))
	h.channel = h.client.NewChannel(func() {})
	return h
}

func (h *host) Attach(agent rdma.Agent) error { h.agent = agent; return nil }
func (h *host) Stopped() <-chan struct{}      { return nil }
func (h *host) Port() route.Port              { return h.routes.Port() }
func (h *host) Timers() *clock.Timers         { return &h.w.timers }
func (h *host) Random() uint32                { return h.random.Uint32() }
func (h *host) Owns(address netip.Addr) bool  { return h.Port().Owns(address) }
func (h *host) PathMTU(route.Hop) bth.MTU     { return h.mtu }
func (h *host) Received(bth.QPN) uint64       { return h.received }

func (h *host) Do(f func(clock.Instant) error) error {
	err := f(h.w.now)
	if after := h.afterStep; after != nil {
		h.afterStep = nil
		after()
		h.afterStep = after
	}
	return err
}

func (h *host) Resolve(ctx context.Context, address rdma.Address) (route.Hop, error) {
	return h.routes.Resolve(ctx, address.Source, address.Destination)
}

func (h *host) Send(hop route.Hop, _ rdma.Marks, payload []byte) bool {
	if !h.full && !h.mute {
		h.w.wire = append(h.w.wire, letter{*must(mad.Parse(payload)), hop.Source, hop.Destination, h.w.now})
	}
	return !h.full
}

func (w *world) deliver(l letter) {
	for _, h := range []*host{w.a, w.b} {
		if h.Owns(l.to) {
			h.agent(route.Hop{Source: l.to, Destination: l.from}, l.Datagram[:], w.now)
		}
	}
}

// flush delivers everything, answers included.
func (w *world) flush() {
	for len(w.wire) > 0 {
		l := w.wire[0]
		w.wire = w.wire[1:]
		w.deliver(l)
	}
}

// pass lets time go by, and delivers nothing.
func (w *world) pass(d time.Duration) {
	end := w.now.Add(d)
	for w.timers.Next() <= end {
		w.now = max(w.now, w.timers.Next())
		w.timers.Run(w.now)
	}
	w.now = end
}

// take empties the wire, which must hold these kinds, and returns the first letter.
func (w *world) take(want ...mad.Kind) (first letter) {
	w.t.Helper()
	var got []mad.Kind
	for _, l := range w.wire {
		got = append(got, l.Kind())
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("the wire holds %v, want %v", got, want)
	}
	if len(got) > 0 {
		first = w.wire[0]
	}
	w.wire = nil
	return first
}

// changed returns a letter with another message.
func changed[M mad.Message](l letter, change func(M)) letter {
	m := l.Message().(M)
	change(m)
	l.Write(l.Transaction(), m)
	return l
}

// expect takes the host's events, which must be of these kinds, and returns the last.
func (h *host) expect(want ...ibcm.EventKind) (last *ibcm.Event) {
	h.w.t.Helper()
	var got []ibcm.EventKind
	for e := must(h.channel.Take()); e != nil; e = must(h.channel.Take()) {
		got, last = append(got, e.Kind), e
	}
	if !slices.Equal(got, want) {
		h.w.t.Fatalf("%v has the events %v, want %v", h.address, got, want)
	}
	return last
}

func (h *host) newID(transport bth.Transport) *ibcm.ID {
	return must(h.channel.NewID(ibcm.SpaceFor(transport), transport))
}

func (h *host) listen(transport bth.Transport, backlog int) *ibcm.ID {
	id := h.newID(transport)
	check(h.w.t, id.Bind(netip.AddrPortFrom(netip.Addr{}, port)))
	check(h.w.t, id.Listen(backlog))
	return id
}

func (h *host) dial(to *host, transport bth.Transport, p ibcm.Params) *ibcm.ID {
	id := h.newID(transport)
	check(h.w.t, id.Resolve(context.Background(), netip.AddrPort{}, netip.AddrPortFrom(to.address, port)))
	check(h.w.t, id.Connect(p))
	return id
}

func (h *host) counters() ibcm.Counters { return must(h.Status()).Counters }

// request has A ask B's new listener, and returns both IDs and the REQ.
func (w *world) request() (active, passive *ibcm.ID, req letter) {
	w.b.listen(bth.RC, 0)
	active = w.a.dial(w.b, bth.RC, ibcm.Params{QPN: 0xA})
	req = w.take(mad.KindREQ)
	w.deliver(req)
	return active, w.b.expect(ibcm.Requested).ID, req
}

// establish completes what request began, and returns the REP.
func (w *world) establish(active, passive *ibcm.ID) (rep letter) {
	check(w.t, passive.Accept(ibcm.Params{QPN: 0xB}))
	rep = w.take(mad.KindREP)
	w.deliver(rep)
	w.a.expect(ibcm.Responded)
	check(w.t, active.Establish())
	w.deliver(w.take(mad.KindRTU))
	w.b.expect(ibcm.Established)
	return rep
}

// wantEmpty ends both clients on a wire that loses everything. Nothing may remain.
func (w *world) wantEmpty() {
	w.t.Helper()
	for _, h := range []*host{w.a, w.b} {
		h.full, h.mute = false, true
		h.client.Close()
	}
	w.pass(time.Hour)
	for _, h := range []*host{w.a, w.b} {
		if s := must(h.Status()); s.IDs != 0 || s.Lingering != 0 || h.Entries() != 0 || w.timers.Next() != clock.Never {
			w.t.Fatalf("%v is left with %d table entries, or a timer: %+v", h.address, h.Entries(), s)
		}
	}
}

func (*host) Log() *zap.Logger { return zap.NewNop() }
