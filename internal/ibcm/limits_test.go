package ibcm_test

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/route"
)

func wantErrno(t *testing.T, what string, err error, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: %v, want %v", what, err, want)
	}
}

// flooder returns a function that sends B distinct requests for a port.
func (w *world) flooder() func(port uint16, count int) {
	first := w.a.dial(w.b, bth.RC, ibcm.Params{})
	l := w.take(mad.KindREQ)
	w.a.mute = true
	check(w.t, first.Close())
	req, back := l.Message().(*mad.REQ), route.Hop{Source: l.to, Destination: l.from}
	return func(port uint16, count int) {
		for range count {
			req.LocalID, req.QPN, req.ServiceID = req.LocalID+1, req.QPN+1, mad.TCP.Service(port)
			l.Write(1, req)
			w.b.agent(back, l.Datagram[:], w.now)
		}
	}
}

func TestAFloodOfRequestsIsBounded(t *testing.T) {
	w := newWorld(t)
	flood := w.flooder()
	const listeners = ibcm.MaxWaiting/ibcm.MaxBacklog + 1
	for i := range uint16(listeners) {
		id := w.b.newID(bth.RC)
		check(t, errors.Join(id.Bind(netip.AddrPortFrom(w.b.address, 5000+i)), id.Listen(ibcm.MaxBacklog+1)))
		flood(5000+i, ibcm.MaxBacklog+1)
	}
	s := must(w.b.Status())
	if s.IDs != listeners+ibcm.MaxWaiting || s.Listeners[0].Waiting != ibcm.MaxBacklog || s.Counters.BacklogFull != listeners+ibcm.MaxBacklog {
		t.Fatalf("%+v", s)
	}
	w.take()

	// Another client is served meanwhile.
	other := must(w.b.NewClient(false))
	channel := other.NewChannel(func() {})
	id := must(channel.NewID(mad.TCP, bth.RC))
	check(t, errors.Join(id.Bind(netip.AddrPortFrom(w.b.address, 6000)), id.Listen(1)))
	for range 2 {
		if flood(6000, 2); must(channel.Take()) == nil || must(channel.Take()) != nil {
			t.Fatal("a backlog of one did not give one request")
		}
	}
	other.Close()

	w.wire = nil
	if flood(1, ibcm.MaxStrayAnswers+1); len(w.wire) != ibcm.MaxStrayAnswers || w.b.counters().AnswersLimited != 1 {
		t.Fatalf("%d answers, %+v", len(w.wire), w.b.counters())
	}
	w.b.mute = true
	if allocations := testing.AllocsPerRun(100, func() { w.pass(time.Millisecond); flood(1, 10) }); allocations != 0 {
		t.Errorf("refusing requests allocates %v times", allocations)
	}
	w.wantEmpty()
}

func TestIDsAndLingeringConnectionsAreBounded(t *testing.T) {
	w := newWorld(t)
	flood := w.flooder()
	w.b.listen(bth.RC, 0)
	var held []*ibcm.ID
	for range ibcm.MaxIDs - 1 {
		flood(port, 1)
		held = append(held, w.b.expect(ibcm.Requested).ID)
	}
	_, err := w.b.channel.NewID(mad.TCP, bth.RC)
	wantErrno(t, "one ID too many", err, syscall.ENOMEM)
	flood(port, 2)
	w.b.expect()
	if l := w.take(mad.KindREJ, mad.KindREJ); mad.Reason(l.Message().(*mad.REJ).Reason) != mad.NoResources {
		t.Errorf("%+v", l.Message())
	}
	for _, id := range held {
		check(t, id.Close())
	}
	if s := must(w.b.Status()); s.Lingering != ibcm.MaxLingering || len(w.wire) != len(held) {
		t.Errorf("%d linger, and %d were rejected", s.Lingering, len(w.wire))
	}
	w.wantEmpty()
}

func TestUnreadEventsAreBounded(t *testing.T) {
	w := newWorld(t)
	id := w.a.newID(bth.RC)
	check(t, id.Resolve(t.Context(), netip.AddrPort{}, netip.AddrPortFrom(w.b.address, port)))
	for range ibcm.MaxUnread {
		check(t, id.AnnounceRoute())
	}
	wantErrno(t, "one event too many", id.AnnounceRoute(), syscall.ENOBUFS)
	check(t, id.Close())
	w.a.expect()
}

func TestParamsAreBounded(t *testing.T) {
	for transport, room := range map[bth.Transport][3]int{bth.RC: {56, 196, 148}, bth.UD: {180, 136, 136}} {
		w := newWorld(t)
		w.b.listen(transport, 0)
		id := w.a.newID(transport)
		check(t, id.Resolve(t.Context(), netip.AddrPort{}, netip.AddrPortFrom(w.b.address, port)))
		for _, p := range []ibcm.Params{{Private: make([]byte, room[0]+1)}, {MaxRdAtomic: 17}, {MaxDestRdAtomic: 17}, {QPN: 1 << 24}} {
			wantErrno(t, "connect", id.Connect(p), syscall.EINVAL)
		}
		check(t, id.Connect(ibcm.Params{Private: make([]byte, room[0]), MaxRdAtomic: 16, MaxDestRdAtomic: 16}))
		w.a.dial(w.b, transport, ibcm.Params{QPN: 2})
		w.flush()
		first, second := must(w.b.channel.Take()).ID, must(w.b.channel.Take()).ID
		wantErrno(t, "accept", first.Accept(ibcm.Params{Private: make([]byte, room[1]+1)}), syscall.EINVAL)
		wantErrno(t, "reject", second.Reject(make([]byte, room[2]+1)), syscall.EINVAL)
		check(t, errors.Join(first.Accept(ibcm.Params{Private: make([]byte, room[1])}), second.Reject(make([]byte, room[2]))))
	}
}

func TestAPeersTimeOutsAreBounded(t *testing.T) {
	for code, want := range map[uint8]time.Duration{11: code16 / 16, 25: code20 * 16} {
		w := newWorld(t)
		w.b.listen(bth.RC, 0)
		w.a.dial(w.b, bth.RC, ibcm.Params{})
		w.a.mute = true
		w.deliver(changed(w.take(mad.KindREQ), func(r *mad.REQ) { r.LocalTimeout = code }))
		check(t, w.b.expect(ibcm.Requested).ID.Accept(ibcm.Params{}))
		w.pass(want - 1)
		w.take(mad.KindREP)
		w.pass(1)
		w.take(mad.KindREP)
	}
}

func TestSharingAPort(t *testing.T) {
	reuse, only6 := ibcm.Settings{ReuseAddress: true}, ibcm.Settings{OnlyIPv6: true}
	for _, c := range []struct {
		first, second string
		settings      ibcm.Settings
		want          error
	}{
		{"192.0.2.1:5000", "192.0.2.1:5000", ibcm.Settings{}, syscall.EADDRINUSE},
		{"192.0.2.1:5000", "[::ffff:192.0.2.1]:5000", ibcm.Settings{}, syscall.EADDRINUSE},
		{"192.0.2.1:5000", "0.0.0.0:5000", ibcm.Settings{}, syscall.EADDRINUSE},
		{"[::]:5000", "192.0.2.1:5000", ibcm.Settings{}, syscall.EADDRINUSE},
		{"[::]:5000", "0.0.0.0:5000", only6, nil},
		{"192.0.2.1:5000", "198.51.100.1:5000", ibcm.Settings{}, nil},
		{"0.0.0.0:5000", "0.0.0.0:5000", reuse, nil},
		{"0.0.0.0:1024", "0.0.0.0:1023", ibcm.Settings{}, syscall.EACCES},
		{"0.0.0.0:5000", "192.0.2.2:5001", ibcm.Settings{}, syscall.EADDRNOTAVAIL},
	} {
		w := newWorld(t)
		first, second := w.a.newID(bth.RC), w.a.newID(bth.RC)
		check(t, errors.Join(first.Configure(c.settings), second.Configure(c.settings), first.Bind(netip.MustParseAddrPort(c.first))))
		wantErrno(t, c.first+" and "+c.second, second.Bind(netip.MustParseAddrPort(c.second)), c.want)
		if c.settings == reuse {
			wantErrno(t, "listening on a shared port", first.Listen(0), syscall.EADDRINUSE)
		}
		check(t, w.a.newID(bth.UD).Bind(netip.MustParseAddrPort(c.first)))
	}
}

// libfabric binds to localhost to learn whether there is a device at all.
func TestALoopbackListenerHearsOnlyItsOwnDevice(t *testing.T) {
	w := newWorld(t)
	listener := w.a.newID(bth.RC)
	check(t, errors.Join(listener.Bind(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)), listener.Listen(0)))
	if source := must(listener.Describe()).Attributes.Address.Source; source.IsValid() {
		t.Errorf("the listener has the device's address %v", source)
	}
	w.b.dial(w.a, bth.RC, ibcm.Params{QPN: 0xB})
	w.flush()
	w.a.expect()
	w.b.expect(ibcm.Rejected)

	local, loopback := w.a.newID(bth.RC), netip.MustParseAddr("127.0.0.1")
	check(t, local.Resolve(t.Context(), netip.AddrPortFrom(loopback, 0), netip.AddrPortFrom(loopback, port)))
	check(t, local.Connect(ibcm.Params{QPN: 0xA}))
	w.flush()
	w.a.expect(ibcm.Requested)
}

func TestEphemeralPortsRunOut(t *testing.T) {
	w := newWorld(t)
	channels := [2]*ibcm.Channel{w.a.channel, must(w.a.NewClient(false)).NewChannel(func() {})}
	for port := uint16(32768); port < 60999; port++ {
		check(t, must(channels[port%2].NewID(mad.TCP, bth.RC)).Bind(netip.AddrPortFrom(w.a.address, port)))
	}
	last := w.a.newID(bth.RC)
	if check(t, last.Bind(netip.AddrPort{})); must(last.Describe()).Local.Port() != 60999 {
		t.Error(must(last.Describe()).Local)
	}
	wantErrno(t, "one port too many", w.a.newID(bth.RC).Bind(netip.AddrPort{}), syscall.EADDRNOTAVAIL)
}

func TestAListenerTakesItsRequestsAlong(t *testing.T) {
	w := newWorld(t)
	listener, signals := w.b.listen(bth.RC, 0), 0
	for qpn := range bth.QPN(2) {
		w.a.dial(w.b, bth.RC, ibcm.Params{QPN: qpn})
	}
	w.flush()
	wantErrno(t, "another client's channel", listener.Migrate(must(w.b.NewClient(false)).NewChannel(nil)), syscall.EINVAL)
	channel := w.b.client.NewChannel(func() { signals++ })
	check(t, listener.Migrate(channel))
	w.b.expect()
	if e := must(channel.Take()); e.Listener != listener || e.Params.QPN != 0 || signals != 1 || !channel.Settle() || signals != 2 {
		t.Fatalf("%+v after %d signals", e, signals)
	}
	check(t, listener.Close())
	w.flush()
	if w.a.expect(ibcm.Rejected); !channel.Settle() || channel.Settle() {
		t.Error("the emptied channel did not settle once")
	}
}
