package verbs_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/session"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/verbs"
)

var localhost = netip.MustParseAddr("127.0.0.1")

const everything = verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic | verbs.WindowBind

// startDaemon serves a device on the memory link until the test ends or stop is called.
func startDaemon(t *testing.T) (socket string, stop func()) {
	d := get(device.OpenLocal(device.Config{}))
	connections, sessions := get(ibcm.New(d.Management())), session.New(d, zap.NewNop())
	sessions.ServeCM(connections)
	socket = filepath.Join(t.TempDir(), "s")
	calls, done := get(admin.Listen(socket)), make(chan struct{})
	calls.HandleSessions(sessions.Serve)
	ctx, stop := context.WithCancel(t.Context())
	go func() { calls.Serve(ctx); close(done) }()
	t.Cleanup(func() { <-done; connections.Close(); check(d.Close()) })
	return socket, stop
}

type fixture struct {
	*testing.T
	ctx    context.Context
	device *verbs.Device
	domain *verbs.Domain
}

func onBoth(t *testing.T, test func(f fixture)) {
	run := func(t *testing.T, d *verbs.Device) {
		defer d.Close()
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		test(fixture{t, ctx, d, get(d.NewDomain())})
	}
	t.Run("embedded", func(t *testing.T) { run(t, get(verbs.Embed(verbs.Config{}))) })
	t.Run("daemon", func(t *testing.T) {
		socket, _ := startDaemon(t)
		t.Setenv("ROCED_SOCKET", socket)
		run(t, get(verbs.Open(t.Context(), "")))
	})
}

type end struct {
	*verbs.QP
	cq *verbs.CQ
}

func (f fixture) end(config verbs.QPConfig) end {
	config.CQ = get(f.device.NewCQ(256))
	return end{get(f.domain.NewQP(config)), config.CQ}
}

func (f fixture) pair(config verbs.QPConfig) (a, b end) {
	a, b = f.end(config), f.end(config)
	f.connect(a, b)
	return a, b
}

func (f fixture) connect(a, b end) {
	check(a.Connect(f.ctx, verbs.Peer{Addr: localhost, QP: b.Number()}))
	check(b.Connect(f.ctx, verbs.Peer{Addr: localhost, QP: a.Number()}))
}

func (f fixture) do(e end, s verbs.Send, segments ...verbs.Segment) error {
	check(e.PostSend(s, segments...))
	_, err := e.cq.Next(f.ctx)
	return err
}

func is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestEachOperationMovesItsBytes(t *testing.T) {
	onBoth(t, func(f fixture) {
		const size = 300_001
		a, b := f.pair(verbs.QPConfig{Segments: 2})
		data := testenv.Noise(1, size)
		source, far := get(f.domain.Register(data, 0)), get(f.domain.Alloc(size, everything))
		back := get(f.domain.Register(make([]byte, size), verbs.LocalWrite))

		check(f.do(a, verbs.Send{Op: verbs.OpWrite, Remote: far.Remote(0)}, source.Segment(0, 7), source.Segment(7, size-7)))
		check(f.do(a, verbs.Send{Op: verbs.OpRead, Remote: far.Remote(0)}, back.Segment(0, size)))
		testenv.SameBytes(f.T, "what was read back", back.Bytes, data)

		check(b.PostRecv(9, far.Segment(1, size-1)))
		check(f.do(a, verbs.Send{Op: verbs.OpSendImmediate, Immediate: 0xC0FFEE}, source.Segment(0, 5000)))
		equal(f, get(b.cq.Next(f.ctx)), verbs.Completion{ID: 9, QP: b.Number(), Received: true, Length: 5000, Immediate: 0xC0FFEE, HasImmediate: true})
		testenv.SameBytes(f.T, "the message", far.Bytes[1:5001], data[:5000])

		binary.NativeEndian.PutUint64(far.Bytes[8:], 3)
		check(f.do(a, verbs.Send{Op: verbs.OpCompareSwap, Remote: far.Remote(8), Compare: 3, Value: 4}, back.Segment(0, 8)))
		equal(f, [2]uint64{binary.NativeEndian.Uint64(back.Bytes), binary.NativeEndian.Uint64(far.Bytes[8:])}, [2]uint64{3, 4})
	})
}

func TestAWindowWorksUntilItIsRevoked(t *testing.T) {
	onBoth(t, func(f fixture) {
		a, b := f.pair(verbs.QPConfig{})
		source, far := get(f.domain.Register([]byte("lent"), 0)), get(f.domain.Alloc(64, verbs.LocalWrite|verbs.WindowBind))
		window := get(f.domain.NewWindow())
		bind := func(offset int) verbs.Remote {
			remote := get(b.PostBind(0, window, far.Segment(offset, 4), verbs.RemoteWrite))
			get(b.cq.Next(f.ctx))
			check(f.do(a, verbs.Send{Op: verbs.OpWrite, Remote: remote}, source.Segment(0, 4)))
			equal(f, string(far.Bytes[offset:][:4]), "lent")
			return remote
		}
		check(f.do(b, verbs.Send{Op: verbs.OpInvalidate, Remote: bind(8)}))
		remote := bind(16)
		is(f, far.Close(), verbs.ErrInUse)
		check(b.PostRecv(0))
		check(f.do(a, verbs.Send{Op: verbs.OpSendInvalidate, Remote: remote}))
		equal(f, get(b.cq.Next(f.ctx)).Invalidated, remote.Key)

		is(f, f.do(a, verbs.Send{Op: verbs.OpWrite, Remote: remote}, source.Segment(0, 4)), verbs.ErrRemoteAccess)
		is(f, f.do(a, verbs.Send{Op: verbs.OpSend}), verbs.ErrFlushed)
		for event := (verbs.Event{}); event != (verbs.Event{Kind: verbs.EventAccessError, Number: b.Number()}); {
			event = get(f.device.NextEvent(f.ctx))
		}
		check(errors.Join(a.Reset(), b.Reset()))
		f.connect(a, b)
		bind(24)
	})
}

func TestASharedQueueTakesAGroupsDatagrams(t *testing.T) {
	onBoth(t, func(f fixture) {
		group, srq := netip.MustParseAddr("239.1.2.3"), get(f.domain.NewSRQ(4, 1))
		sender, member := f.end(verbs.QPConfig{Transport: verbs.UD, Inline: 8}), f.end(verbs.QPConfig{Transport: verbs.UD, SRQ: srq, QKey: 7})
		buffer := get(f.domain.Alloc(64, verbs.LocalWrite))
		check(errors.Join(member.Join(group), srq.PostRecv(1, buffer.Segment(0, 64)), srq.SetLimit(1)))
		to := verbs.Destination{Host: get(f.domain.NewAddressHandle(f.ctx, group)), QP: verbs.MulticastQP, QKey: 7}
		check(sender.PostInline(verbs.Send{Op: verbs.OpSend, To: to}, []byte("all")))
		equal(f, get(member.cq.Next(f.ctx)), verbs.Completion{ID: 1, QP: member.Number(), Received: true, Length: verbs.HeaderRoom + 3, SourceQP: sender.Number()})
		equal(f, string(buffer.Bytes[verbs.HeaderRoom:][:3]), "all")
		equal(f, get(f.device.NextEvent(f.ctx)), verbs.Event{Kind: verbs.EventSRQLimit, Number: srq.Number()})
	})
}

func TestConnectionsAreMadeRefusedAndEnded(t *testing.T) {
	onBoth(t, func(f fixture) {
		listener := get(f.device.Listen(verbs.RC, netip.AddrPortFrom(localhost, 0)))
		client, served := f.end(verbs.QPConfig{}), f.end(verbs.QPConfig{})
		check(served.PostRecv(1))
		accepted := make(chan *verbs.Conn)
		go func() {
			check(get(listener.Next(f.ctx)).Reject([]byte("busy")))
			request := get(listener.Next(f.ctx))
			accepted <- get(request.Accept(f.ctx, served.QP, verbs.Options{Private: append(request.Private[:56:56], make([]byte, 140)...)}))
		}()

		_, err := client.Dial(f.ctx, listener.Addr(), verbs.Options{})
		is(f, err, syscall.ECONNREFUSED)
		rejected, _ := errors.AsType[*verbs.RejectedError](err)
		equal(f, string(bytes.TrimRight(rejected.Private, "\x00")), "busy")

		check(client.Reset())
		private := testenv.Noise(1, 56)
		conn := get(client.Dial(f.ctx, listener.Addr(), verbs.Options{Private: private, MTU: 1024, AckTimeout: time.Second}))
		theirs := <-accepted
		testenv.SameBytes(f.T, "the echoed private data", conn.Private[:56], private)
		equal(f, theirs.Remote, conn.Local)
		equal(f, conn.RemoteQP, served.Number())

		check(conn.Disconnect(f.ctx))
		<-theirs.Done()
		is(f, theirs.Err(), verbs.ErrDisconnected)
		_, err = served.cq.Next(f.ctx)
		is(f, err, verbs.ErrFlushed)
	})
}

func TestDialLooksUpADatagramService(t *testing.T) {
	onBoth(t, func(f fixture) {
		listener := get(f.device.Listen(verbs.UD, netip.AddrPortFrom(localhost, 0)))
		service, done := f.end(verbs.QPConfig{Transport: verbs.UD, QKey: 77}), make(chan error)
		go func() { done <- get(get(listener.Next(f.ctx)).Accept(f.ctx, service.QP, verbs.Options{})).Close() }()
		conn := get(f.end(verbs.QPConfig{Transport: verbs.UD}).Dial(f.ctx, listener.Addr(), verbs.Options{}))
		equal(f, [2]uint32{conn.RemoteQP, conn.QKey}, [2]uint32{service.Number(), 77})
		check(errors.Join(<-done, conn.Close()))
	})
}

func TestMisuseIsAnErrorThatNamesItself(t *testing.T) {
	onBoth(t, func(f fixture) {
		e := f.end(verbs.QPConfig{ReceiveDepth: 1})
		is(f, e.PostSend(verbs.Send{}), verbs.ErrNotConnected)
		check(e.PostRecv(0))
		is(f, e.PostRecv(0), verbs.ErrQueueFull)
		is(f, e.cq.Close(), verbs.ErrInUse)
		is(f, f.domain.Close(), verbs.ErrInUse)
		for want, options := range map[string]verbs.Options{
			"no path MTU": {MTU: 1<<16 + 1024}, "read depth": {ReadDepth: 17}, "ACK time-out": {AckTimeout: -1}, "private data": {Private: make([]byte, 57)},
		} {
			if _, err := e.Dial(f.ctx, netip.AddrPortFrom(localhost, 1), options); err == nil || !strings.Contains(err.Error(), want) {
				f.Errorf("got %v, want %q", err, want)
			}
		}
		cancelled, cancel := context.WithCancel(f.ctx)
		cancel()
		_, err := e.cq.Next(cancelled)
		is(f, err, context.Canceled)

		region := get(f.domain.Alloc(8, 0))
		check(e.Close())
		is(f, e.Close(), verbs.ErrClosed)
		check(f.device.Close())
		equal(f, region.Bytes[0], 0)
		is(f, region.Close(), verbs.ErrClosed)
		_, err = e.cq.Next(f.ctx)
		is(f, err, verbs.ErrClosed)
		_, err = f.device.NextEvent(f.ctx)
		is(f, err, verbs.ErrClosed)
		is(f, f.device.Close(), verbs.ErrClosed)
	})
}

// allocationsUnder counts what has been allocated within a function. testing.AllocsPerRun would count the
// daemon's goroutines too.
func allocationsUnder(function string) (count int64) {
	runtime.GC() // the profile is up to two collections old
	runtime.GC()
	size, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, 2*size+100)
	size, _ = runtime.MemProfile(records, true)
	for _, record := range records[:size] {
		if slices.ContainsFunc(record.Stack(), func(pc uintptr) bool { return strings.HasSuffix(runtime.FuncForPC(pc-1).Name(), function) }) {
			count += record.AllocObjects
		}
	}
	return count
}

//go:noinline
func repeat(rounds int, do func(round int)) {
	for round := range rounds {
		do(round)
	}
}

func TestPostingAndPollingAllocateNothing(t *testing.T) {
	const rounds = 200
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	allocations := func(do func(round int)) int64 {
		before := allocationsUnder(".repeat")
		repeat(rounds, do)
		return allocationsUnder(".repeat") - before
	}
	onBoth(t, func(f fixture) {
		a, _ := f.pair(verbs.QPConfig{})
		region, into := get(f.domain.Alloc(128, everything)), make([]verbs.Completion, 1)
		write := func(round int) {
			region.Bytes[0] = byte(round)
			check(a.PostSend(verbs.Send{ID: uint64(round), Op: verbs.OpWrite, Remote: region.Remote(64)}, region.Segment(0, 64)))
			for a.cq.Poll(into) == 0 {
				check(f.ctx.Err())
				time.Sleep(time.Microsecond)
			}
			if c := into[0]; c.Err != nil || c.ID != uint64(round) || region.Bytes[64] != byte(round) {
				f.Fatalf("WRITE %d placed %d, and completed as %+v", round, region.Bytes[64], c)
			}
		}
		if count := allocations(write); count > rounds/20 { // the runtime makes a timer and the like once
			f.Errorf("%d WRITEs took %d allocations", rounds, count)
		}
		if count := allocations(func(int) { into = make([]verbs.Completion, 1) }); count < rounds {
			f.Errorf("%d planted allocations count as %d", rounds, count)
		}
	})
}

func TestAStoppedDaemonEndsEveryWait(t *testing.T) {
	socket, stop := startDaemon(t)
	d := get(verbs.Open(t.Context(), socket))
	defer d.Close()
	cq, listener := get(d.NewCQ(1)), get(d.Listen(verbs.RC, netip.AddrPort{}))
	stop()
	equal(t, get(d.NextEvent(t.Context())).Kind, verbs.EventDeviceGone)
	_, err := cq.Next(t.Context())
	is(t, err, verbs.ErrClosed)
	_, err = listener.Next(t.Context())
	is(t, err, verbs.ErrClosed)
	_, err = d.NextEvent(t.Context())
	is(t, err, verbs.ErrClosed)
}
