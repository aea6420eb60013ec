package client_test

import (
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"os"
	"runtime"
	"testing"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/ipc/session"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
)

// cmDaemon serves sessions that pass for any process.
type cmDaemon struct {
	t       *testing.T
	ctx     context.Context
	stop    context.CancelFunc
	device  *device.Device
	manager *ibcm.Manager
	service *session.Service
}

func newCMDaemon(t *testing.T) *cmDaemon {
	d := &cmDaemon{t: t, device: must(device.OpenLocal(device.Config{}))}
	d.ctx, d.stop = context.WithTimeout(t.Context(), 5*testenv.Deadline) // for hundreds of connections
	t.Cleanup(func() { d.stop(); check(d.device.Close()) })
	d.manager, d.service = must(ibcm.New(d.device.Management())), session.New(d.device, zap.NewNop())
	d.service.ServeCM(d.manager)
	return d
}

type cmProgram struct {
	*client.Device
	pd rdma.Domain
	cq rdma.CQ
}

func (d *cmDaemon) program(pid int) *cmProgram {
	fds := must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	var ends [2]*net.UnixConn
	for i, fd := range fds {
		ends[i] = must(protocol.ConnOf(os.NewFile(uintptr(fd), "session")))
	}
	go d.service.Serve(d.ctx, admin.Peer{PID: pid, UID: 54321}, ends[0])
	p := &cmProgram{Device: must(client.Over(d.ctx, ends[1]))}
	d.t.Cleanup(func() { check(p.Close()) })
	p.pd, p.cq = must(p.NewDomain()), must(p.CreateCQ(16))
	return p
}

func (p *cmProgram) newQP() *rdma.QP {
	return must(p.pd.CreateQP(rdma.QPConfig{SendCQ: p.cq, SendDepth: 2, ReceiveDepth: 2, SignalAll: true}))
}

func addressOf(l *ibcm.Listener) netip.AddrPort {
	return netip.AddrPortFrom(localhost.Destination, l.Address.Port())
}

func (d *cmDaemon) connect(from *cmProgram, q, served *rdma.QP, l *ibcm.Listener) (active, passive *ibcm.Conn) {
	o, accepted := ibcm.Defaults(), make(chan *ibcm.Conn)
	o.Private = []byte("hello")
	go func() { accepted <- must(must(l.Next(d.ctx)).Accept(d.ctx, served, o)) }()
	return must(ibcm.Dial(d.ctx, from, addressOf(l), q, o)), <-accepted
}

func TestSessionsConnectThroughTheCM(t *testing.T) {
	d := newCMDaemon(t)
	a, b := d.program(1), d.program(2)
	l, q, served := must(ibcm.Listen(b, bth.RC, netip.AddrPort{}, 0)), a.newQP(), b.newQP()
	active, passive := d.connect(a, q, served, l)
	testenv.SameBytes(t, "the private data", passive.Private, append([]byte("hello"), make([]byte, ibcm.MaxConnectData-5)...))
	if active.Local != passive.Remote || active.Remote != addressOf(l) {
		t.Errorf("%+v\n%+v", active.Description, passive.Description)
	}
	source, sink := testenv.Noise(1, 9999), make([]byte, 9999)
	from, to := must(a.pd.Register(source, 0)), must(b.pd.Register(sink, mr.LocalWrite|mr.RemoteWrite))
	check(q.PostSend(&queue.Send{Op: queue.OpWrite, RemoteAddr: to.Addr, RKey: to.Key}, from.Segment(0, len(source))))
	must(a.cq.Wait(d.ctx, make([]queue.Completion, 1)))
	testenv.SameBytes(t, "the WRITE", sink, source)

	check(a.Close()) // as if killed
	<-passive.Done()
	if wantIs(t, passive.Err(), ibcm.ErrDisconnected); served.State() != queue.Error {
		t.Errorf("the peer's queue pair is in %v", served.State())
	}
	d.stop()
	_, err := l.Next(t.Context())
	wantIs(t, err, rdma.ErrClosed)
}

func TestTheCMsErrorsCrossTheSocket(t *testing.T) {
	d := newCMDaemon(t)
	p := d.program(1)
	l := must(ibcm.Listen(p, bth.RC, netip.AddrPort{}, 0))
	for address, want := range map[netip.AddrPort]error{l.Address: unix.EADDRINUSE, netip.MustParseAddrPort("[::]:80"): unix.EACCES} {
		_, err := ibcm.Listen(p, bth.RC, address, 0)
		wantIs(t, err, want)
	}
	for to, want := range map[netip.AddrPort]error{
		{}: ibcm.ErrNoDestination, netip.MustParseAddrPort("255.255.255.255:1"): route.ErrNoRoute, netip.MustParseAddrPort("127.0.0.1:1"): unix.ECONNREFUSED,
	} {
		_, err := ibcm.Dial(d.ctx, p, to, p.newQP(), ibcm.Defaults())
		wantIs(t, err, want)
	}

	e := must(p.OpenEndpoint(bth.RC))
	check(e.Resolve(d.ctx, netip.AddrPort{}, addressOf(l)))
	wantIs(t, e.Connect(ibcm.Params{Private: make([]byte, 1000)}), unix.EINVAL)
	check(e.Connect(ibcm.Params{}))
	request := must(l.Next(d.ctx))
	check(e.Close())
	_, err := request.Accept(d.ctx, p.newQP(), ibcm.Defaults())
	if rejected, ok := errors.AsType[*ibcm.RejectedError](err); !ok || rejected.Reason != mad.Timeout {
		t.Error(err)
	}
}

func TestOneClientCannotReachAnothersConnections(t *testing.T) {
	d := newCMDaemon(t)
	owner, sibling, stranger := d.program(1), d.program(1), d.program(2)
	l, q := must(ibcm.Listen(owner, bth.RC, netip.AddrPort{}, 0)), owner.newQP()
	active, _ := d.connect(owner, q, owner.newQP(), l)

	for number := range uint32(16) {
		for call, request := range map[protocol.Call]any{
			protocol.CallCMClose: protocol.CMNumber{Number: number}, protocol.CallCMDisconnect: protocol.CMNumber{Number: number},
			protocol.CallCMDescribe: protocol.CMNumber{Number: number}, protocol.CallCMTake: protocol.CMNumber{Number: number},
			protocol.CallCMCloseQueue: protocol.CMNumber{Number: number}, protocol.CallCMReject: protocol.CMOffer{Number: number},
			protocol.CallCMMigrate: protocol.CMMigrate{Number: number, Queue: number},
		} {
			wantIs(t, stranger.Call(call, request, nil), unix.ENOENT)
		}
	}
	own := must(must(d.device.NewDomain()).CreateQP(rdma.QPConfig{SendCQ: must(d.device.CreateCQ(1))}))
	for _, others := range []ibcm.QP{q, own} {
		_, err := ibcm.Dial(d.ctx, stranger, addressOf(l), others, ibcm.Defaults())
		wantIs(t, err, unix.EPERM)
	}
	d.connect(sibling, owner.newQP(), owner.newQP(), l)
	if active.Err() != nil || q.State() != queue.ReadyToSend {
		t.Error(active.Err(), q.State())
	}
}

func TestCMQueuesAreBounded(t *testing.T) {
	p := newCMDaemon(t).program(1)
	var channel protocol.Object
	defer must(p.CallWithFiles(protocol.CallOpenChannel, nil, &channel, 1))[0].Close()
	for range session.MaxCMQueues {
		check(p.Call(protocol.CallCMOpenQueue, protocol.CMNumber{Number: channel.Number}, nil))
	}
	wantIs(t, p.Call(protocol.CallCMOpenQueue, protocol.CMNumber{Number: channel.Number}, nil), unix.ENOMEM)
}

func TestConnectionsLeaveNothingBehind(t *testing.T) {
	d := newCMDaemon(t)
	a, b := d.program(1), d.program(2)
	l := must(ibcm.Listen(b, bth.RC, netip.AddrPort{}, 0))
	cycle := func(i int) {
		q, served := a.newQP(), b.newQP()
		first, second := d.connect(a, q, served, l)
		if i&1 != 0 {
			first, second = second, first
		}
		if i&2 != 0 {
			first.Close()
		} else {
			check(first.Disconnect(d.ctx))
		}
		<-second.Done()
		check(errors.Join(q.Close(), served.Close()))
	}
	weighAfter := func(cycles, goroutines int) (m runtime.MemStats) {
		for i := range cycles {
			cycle(i)
		}
		testenv.Eventually(t, "the end of time-wait", func() bool {
			s := must(d.manager.Status())
			return s.IDs == 1 && s.Lingering == 0 && runtime.NumGoroutine() <= goroutines
		})
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&m)
		return m
	}
	const cycles = 500
	before := weighAfter(100, math.MaxInt)
	if after := weighAfter(cycles, runtime.NumGoroutine()); after.HeapObjects > before.HeapObjects+cycles/2 {
		t.Errorf("the live heap went from %d objects to %d", before.HeapObjects, after.HeapObjects)
	}
}
