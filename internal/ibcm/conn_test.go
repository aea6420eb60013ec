package ibcm_test

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t interface {
	Helper()
	Fatal(...any)
}, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// card is a running device with its manager.
type card struct {
	*ibcm.Manager
	ipv4, ipv6 netip.Addr
	device     *device.Device
	pd         rdma.Domain
	cq         rdma.CQ
	memory     []byte
	region     *rdma.Region
}

func portOf(mtu int, addresses ...netip.Addr) route.Port {
	port := route.Port{Name: "mem", MAC: route.StaticMAC(addresses[0]), MTU: mtu, Up: true}
	for _, address := range addresses {
		port.Addresses = append(port.Addresses, netip.PrefixFrom(address, 24))
	}
	return port
}

func newCard(t *testing.T, l link.Link, host byte, mtu int) *card {
	c := &card{
		ipv4: netip.AddrFrom4([4]byte{192, 0, 2, host}), ipv6: netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 15: host}),
		memory: testenv.Noise(int(host), 1<<16),
	}
	c.device = must(device.New(l, route.Static(portOf(mtu, c.ipv4, c.ipv6)), device.Config{}))
	t.Cleanup(func() { _ = c.device.Close() })
	c.Manager, c.pd, c.cq = must(ibcm.New(c.device.Management())), must(c.device.NewDomain()), must(c.device.CreateCQ(64))
	c.region = must(c.pd.Register(c.memory, mr.LocalWrite|mr.Remote))
	return c
}

func twoCards(t *testing.T) (a, b *card, ctx context.Context) {
	la, lb := link.NewMemoryPair(1 << 20)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Deadline)
	t.Cleanup(cancel)
	return newCard(t, la, 1, 4200), newCard(t, lb, 2, 1500), ctx
}

func (c *card) newQP(transport bth.Transport) *rdma.QP {
	return must(c.pd.CreateQP(rdma.QPConfig{Transport: transport, SendCQ: c.cq, SendDepth: 4, ReceiveDepth: 4, SignalAll: true}))
}

func (c *card) next(ctx context.Context) queue.Completion {
	var done [1]queue.Completion
	must(c.cq.Wait(ctx, done[:]))
	return done[0]
}

func options(transport bth.Transport, private string) ibcm.Options {
	o := ibcm.Defaults()
	o.Transport, o.Private = transport, []byte(private)
	return o
}

func connect(ctx context.Context, from *card, q *rdma.QP, l *ibcm.Listener, to netip.Addr, served *rdma.QP, transport bth.Transport) (active, passive *ibcm.Conn) {
	accepted := make(chan *ibcm.Conn)
	go func() { accepted <- must(must(l.Next(ctx)).Accept(ctx, served, options(transport, "welcome"))) }()
	active = must(ibcm.Dial(ctx, from, netip.AddrPortFrom(to, l.Address.Port()), q, options(transport, "hello")))
	return active, <-accepted
}

func padded(text string, size int) []byte {
	return append([]byte(text), make([]byte, size-len(text))...)
}

func TestDialAndAcceptMoveData(t *testing.T) {
	a, b, ctx := twoCards(t)
	for _, c := range []struct {
		name      string
		server    *card
		to        netip.Addr
		transport bth.Transport
		mtu       bth.MTU
	}{
		{"RC", b, b.ipv4, bth.RC, 1024}, {"IPv6", b, b.ipv6, bth.RC, 1024}, {"UC", b, b.ipv4, bth.UC, 1024},
		{"own address", a, a.ipv4, bth.RC, 4096}, {"localhost", a, netip.MustParseAddr("127.0.0.1"), bth.RC, 4096},
	} {
		t.Run(c.name, func(t *testing.T) {
			const size, at = 10001, 1 << 15
			l := must(ibcm.Listen(c.server, c.transport, netip.AddrPort{}, 0))
			defer l.Close()
			q, served := a.newQP(c.transport), c.server.newQP(c.transport)
			check(t, ibcm.Prepare(ctx, served, c.transport))
			clear(c.server.memory[at:])
			check(t, errors.Join(served.PostRecv(1, c.server.region.Segment(at, size)), served.PostRecv(2)))
			active, passive := connect(ctx, a, q, l, c.to, served, c.transport)
			testenv.SameBytes(t, "the REQ's private data", passive.Private, padded("hello", ibcm.MaxConnectData))
			testenv.SameBytes(t, "the REP's private data", active.Private, padded("welcome", ibcm.MaxAcceptData))
			if active.Local != passive.Remote || active.Remote != passive.Local || must(q.Query()).MTU != c.mtu || must(served.Query()).MTU != c.mtu {
				t.Fatalf("the ends disagree:\n%+v\n%+v", active.Description, passive.Description)
			}

			check(t, q.PostSend(&queue.Send{Op: queue.OpSend}, a.region.Segment(0, size)))
			if sent, received := a.next(ctx), c.server.next(ctx); sent.Status != queue.Success || received.Status != queue.Success {
				t.Fatal(sent, received)
			}
			testenv.SameBytes(t, "the message", c.server.memory[at:at+size], a.memory[:size])

			check(t, active.Disconnect(ctx))
			<-passive.Done()
			if flushed := c.server.next(ctx); flushed.Status != queue.Flushed || q.State() != queue.Error || !errors.Is(passive.Err(), ibcm.ErrDisconnected) {
				t.Fatalf("after the disconnection: %v, %v, %v", flushed, q.State(), passive.Err())
			}
		})
	}
}

func TestDialFindsADatagramService(t *testing.T) {
	a, b, ctx := twoCards(t)
	q, served := a.newQP(bth.UD), b.newQP(bth.UD)
	active, passive := connect(ctx, a, q, must(ibcm.Listen(b, bth.UD, netip.AddrPort{}, 0)), b.ipv4, served, bth.UD)
	defer active.Close()
	defer passive.Close()
	check(t, served.PostRecv(1, b.region.Segment(0, 200)))
	to := &active.Attributes
	handle := must(a.pd.CreateAddressHandle(ctx, to.Address))
	send := queue.Send{Op: queue.OpSend, AddressHandle: handle.Number, RemoteQPN: uint32(to.RemoteQPN), QKey: to.QKey}
	check(t, q.PostSend(&send, a.region.Segment(0, 100)))
	b.next(ctx)
	testenv.SameBytes(t, "the datagram", b.memory[rdma.GRHSize:][:100], a.memory[:100])
	testenv.SameBytes(t, "the private data", active.Private, padded("welcome", ibcm.MaxServiceData))
}

func TestDialIsRefused(t *testing.T) {
	a, b, ctx := twoCards(t)
	for _, transport := range []bth.Transport{bth.RC, bth.UD} {
		l := must(ibcm.Listen(b, transport, netip.AddrPortFrom(b.ipv4, 7000), 0))
		go func() { _ = must(l.Next(ctx)).Reject([]byte("busy")) }()
		for port, want := range map[uint16]ibcm.RejectedError{7000: {mad.ByConsumer, []byte("busy")}, 7001: {mad.BadService, nil}} {
			_, err := ibcm.Dial(ctx, a, netip.AddrPortFrom(b.ipv4, port), a.newQP(transport), options(transport, ""))
			got, ok := errors.AsType[*ibcm.RejectedError](err)
			if !ok || got.Reason != want.Reason || !bytes.Equal(bytes.TrimRight(got.Private, "\x00"), want.Private) || !errors.Is(err, syscall.ECONNREFUSED) {
				t.Errorf("%v port %d: %v", transport, port, err)
			}
		}
	}
}

func TestACancelledDialWithdrawsItsRequest(t *testing.T) {
	a, b, ctx := twoCards(t)
	l := must(ibcm.Listen(b, bth.RC, netip.AddrPort{}, 0))
	dialling, cancel := context.WithCancel(ctx)
	failed := make(chan error)
	go func() {
		_, err := ibcm.Dial(dialling, a, netip.AddrPortFrom(b.ipv4, l.Address.Port()), a.newQP(bth.RC), ibcm.Defaults())
		failed <- err
	}()
	request := must(l.Next(ctx))
	cancel()
	if err := <-failed; !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	_, err := request.Accept(ctx, b.newQP(bth.RC), ibcm.Defaults())
	if got, ok := errors.AsType[*ibcm.RejectedError](err); !ok || got.Reason != mad.Timeout {
		t.Fatal(err)
	}
}

func TestClosingTheManagerTellsPeersAndEndsWaits(t *testing.T) {
	a, b, ctx := twoCards(t)
	l := must(ibcm.Listen(b, bth.RC, netip.AddrPort{}, 0))
	active, passive := connect(ctx, a, a.newQP(bth.RC), l, b.ipv4, b.newQP(bth.RC), bth.RC)
	if _, err := ibcm.New(b.device.Management()); err == nil {
		t.Error("a device took a second manager")
	}
	b.Close()
	check(t, b.device.Close())
	<-active.Done()
	<-passive.Done()
	if _, err := l.Next(ctx); !errors.Is(err, rdma.ErrClosed) || !errors.Is(active.Err(), ibcm.ErrDisconnected) {
		t.Fatal(err, active.Err())
	}
}

// A program's own queue pair can send to queue pair 1 with the right Q_Key.
func TestOnlyAManagerSpeaksToTheManager(t *testing.T) {
	a, b, ctx := twoCards(t)
	q := a.newQP(bth.UD)
	check(t, q.Connect(ctx, rdma.Attributes{QKey: 0x80010000}))
	(*mad.Datagram)(a.memory).Write(1, &mad.DREQ{LocalID: 1, RemoteID: 2})
	handle := must(a.pd.CreateAddressHandle(ctx, rdma.Address{Destination: b.ipv4}))
	check(t, q.PostSend(&queue.Send{Op: queue.OpSend, AddressHandle: handle.Number, RemoteQPN: 1, QKey: 0x80010000}, a.region.Segment(0, mad.Size)))
	testenv.Eventually(t, "the drop", func() bool { return must(b.device.Status()).Counters.WrongPeer == 1 })
	if got := must(b.Status()).Counters.Received; got != 0 {
		t.Fatalf("the manager took %d messages", got)
	}
}
