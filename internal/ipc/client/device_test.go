package client_test

import (
	"errors"
	"net/netip"
	"path/filepath"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/ipc/session"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed/silent"
)

var localhost = rdma.Address{Destination: netip.MustParseAddr("127.0.0.1")}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantIs(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

// onBoth holds the embedded device and the daemon's to the same test.
func onBoth(t *testing.T, test func(*testing.T, rdma.Device)) {
	open := func(t *testing.T) *device.Device {
		d := must(device.OpenLocal(device.Config{}))
		t.Cleanup(func() { check(d.Close()) })
		return d
	}
	t.Run("embedded", func(t *testing.T) { test(t, open(t)) })
	t.Run("daemon", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "s")
		calls, done := must(admin.Listen(path)), make(chan struct{})
		calls.HandleSessions(session.New(open(t), zap.NewNop()).Serve)
		go func() { calls.Serve(t.Context()); close(done) }()
		t.Cleanup(func() { <-done })
		d := must(client.Dial(t.Context(), path))
		defer d.Close()
		test(t, d)
	})
}

type pair struct {
	t    *testing.T
	pd   rdma.Domain
	cq   rdma.CQ
	a, b *rdma.QP
}

func connect(t *testing.T, d rdma.Device, config rdma.QPConfig) *pair {
	p := &pair{t: t, pd: must(d.NewDomain()), cq: must(d.CreateCQ(16))}
	config.SendCQ, config.SendDepth, config.ReceiveDepth, config.Segments, config.SignalAll = p.cq, 8, 8, 2, true
	p.a, p.b = must(p.pd.CreateQP(config)), must(p.pd.CreateQP(config))
	for _, ends := range [][2]*rdma.QP{{p.a, p.b}, {p.b, p.a}} {
		a := rdma.Defaults()
		a.Address, a.RemoteQPN, a.QKey = localhost, ends[1].Number(), 7
		check(ends[0].Connect(t.Context(), a))
	}
	return p
}

func (p *pair) expect(status queue.Status) queue.Completion {
	p.t.Helper()
	var c [1]queue.Completion
	if must(p.cq.Wait(p.t.Context(), c[:])); c[0].Status != status {
		p.t.Fatalf("got %v, want %v: %v", c[0].Status, status, p.a.Err())
	}
	return c[0]
}

func TestWriteReadAndAtomic(t *testing.T) {
	const size = 1<<20 - 3
	for name, allocate := range map[string]func(rdma.Device) []byte{
		"mapped": func(d rdma.Device) []byte { return must(d.Map(4 << 20)).Bytes[8:] },
		"heap":   func(rdma.Device) []byte { return make([]byte, 4<<20) },
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, d rdma.Device) {
				p, memory := connect(t, d, rdma.QPConfig{}), allocate(d)
				r := must(p.pd.Register(memory, mr.LocalWrite|mr.Remote))
				for seed := range 3 { // the same addresses, so that stale bytes would show
					want := testenv.Noise(seed, size)
					copy(memory, want)
					check(p.a.PostSend(&queue.Send{Op: queue.OpWrite, RemoteAddr: r.Addr + size, RKey: r.Key}, r.Segment(0, 5000), r.Segment(5000, size-5000)))
					check(p.a.PostSend(&queue.Send{Op: queue.OpRead, RemoteAddr: r.Addr + size, RKey: r.Key}, r.Segment(2*size, size)))
					p.expect(queue.Success)
					p.expect(queue.Success)
					testenv.SameBytes(t, "what was read back", memory[2*size:3*size], want)
				}
				clear(memory[:16])
				for range 3 {
					check(p.a.PostSend(&queue.Send{Op: queue.OpFetchAdd, RemoteAddr: r.Addr, RKey: r.Key, SwapOrAdd: 5}, r.Segment(8, 8)))
					p.expect(queue.Success)
				}
				if memory[0] != 15 || memory[8] != 10 {
					t.Errorf("three additions of 5 left % x", memory[:16])
				}
			})
		})
	}
}

func TestDatagramsToASharedQueue(t *testing.T) {
	onBoth(t, func(t *testing.T, d rdma.Device) {
		pd, memory := must(d.NewDomain()), make([]byte, 100)
		srq, r := must(pd.CreateSRQ(4, 1)), must(pd.Register(memory, mr.LocalWrite))
		p := connect(t, d, rdma.QPConfig{Transport: bth.UD, SRQ: srq, Inline: 16})
		check(srq.PostRecv(9, r.Segment(0, 100)))
		check(srq.SetLimit(1))
		group := netip.MustParseAddr("239.1.2.3")
		check(p.b.Join(group))
		h := must(p.pd.CreateAddressHandle(t.Context(), rdma.Address{Destination: group}))
		check(p.a.PostInline(&queue.Send{Op: queue.OpSend, AddressHandle: h.Number, RemoteQPN: uint32(bth.MulticastQPN), QKey: 7}, []byte("hello")))
		p.expect(queue.Success)
		if c := p.expect(queue.Success); c.ID != 9 || string(memory[rdma.GRHSize:c.Length]) != "hello" {
			t.Errorf("%+v with %q", c, memory)
		}
		if event := <-d.Events(); event.Kind != rdma.SRQLimit || event.Number != srq.Number() {
			t.Errorf("the event is %+v", event)
		}
		wantIs(t, srq.Close(), rdma.ErrInUse)
		check(errors.Join(p.b.Leave(group), p.a.Close(), p.b.Close(), h.Close(), srq.Close(), r.Close(), pd.Close(), p.pd.Close(), p.cq.Close()))
		wantIs(t, p.a.Close(), rdma.ErrClosed)
		wantIs(t, p.a.PostInline(&queue.Send{}, nil), queue.ErrNotReady)
	})
}

func TestFailuresKeepTheirCause(t *testing.T) {
	onBoth(t, func(t *testing.T, d rdma.Device) {
		p := connect(t, d, rdma.QPConfig{Inline: 16})
		_, err := d.Resolve(t.Context(), rdma.Address{Destination: netip.MustParseAddr("203.0.113.99")})
		wantIs(t, err, route.ErrNoRoute)
		_, err = p.pd.CreateQP(rdma.QPConfig{SendCQ: p.cq, Number: p.a.Number()})
		wantIs(t, err, rdma.ErrQPNTaken)
		check(p.a.PostInline(&queue.Send{Op: queue.OpWrite, RKey: 1}, []byte("x")))
		p.expect(queue.RemoteAccessError)
		if event := <-d.Events(); event.Kind != rdma.AccessError || event.Number != uint32(p.b.Number()) || event.Err == nil {
			t.Errorf("the event is %+v", event)
		}
		if a := must(p.a.Query()); p.a.Err() == nil || a.State != queue.Error || a.RemoteQPN != p.b.Number() || a.Address.Destination != localhost.Destination {
			t.Errorf("%v with %+v", p.a.Err(), a)
		}
	})
}

func TestResizeKeepsCompletions(t *testing.T) {
	onBoth(t, func(t *testing.T, d rdma.Device) {
		p := connect(t, d, rdma.QPConfig{})
		for id := range uint64(3) {
			check(p.a.PostRecv(id))
		}
		check(p.a.Modify(t.Context(), rdma.Attributes{State: queue.Error}, rdma.SetState))
		if p.cq.Resize(2) == nil {
			t.Error("three completions fit a depth of two")
		}
		check(p.cq.Resize(1000))
		var got []uint64
		check(d.Drive(t.Context(), func(clock.Instant) (bool, error) {
			var c [1]queue.Completion
			if p.cq.Poll(c[:]) == 1 {
				got = append(got, c[0].ID)
			}
			return len(got) == 3, nil
		}))
		if p.cq.Depth() != 1024 || [3]uint64(got) != [3]uint64{0, 1, 2} {
			t.Errorf("depth %d with %v", p.cq.Depth(), got)
		}
	})
}

// reluctant refuses every thousandth payload once.
type reluctant struct {
	memory []byte
	calls  int
	taken  atomic.Int64
}

func (r *reluctant) WriteAt(payload []byte, offset int64) (int, error) {
	if r.calls++; r.calls%1000 == 0 {
		return 0, mr.ErrNotReady
	}
	defer r.taken.Add(int64(len(payload)))
	return copy(r.memory[offset:], payload), nil
}

func TestBackingTakesMoreThanAStreamHolds(t *testing.T) {
	onBoth(t, func(t *testing.T, d rdma.Device) {
		size := queue.StreamShape.Size() + 12345
		p, want, backing := connect(t, d, rdma.QPConfig{}), testenv.Noise(1, size), &reluctant{memory: make([]byte, size)}
		source := must(p.pd.Register(want, mr.LocalRead))
		sink := must(p.pd.RegisterBacking(mr.Sink{WriterAt: backing}, 1000, uint64(size), mr.LocalWrite|mr.RemoteWrite))
		check(p.a.PostSend(&queue.Send{Op: queue.OpWrite, RemoteAddr: 1000, RKey: sink.Key}, source.Segment(0, size)))
		p.expect(queue.Success)
		testenv.Eventually(t, "every byte", func() bool { return backing.taken.Load() == int64(size) })
		check(sink.Close())
		testenv.SameBytes(t, "the backing", backing.memory, want)
	})
}

type neverReady struct{}

func (neverReady) WriteAt([]byte, int64) (int, error) { return 0, mr.ErrNotReady }

func TestClosingAStreamReportsWhatWasAcknowledgedAndLost(t *testing.T) {
	d := must(client.Dial(t.Context(), silent.Start(t).Socket))
	defer d.Close()
	pd, cq := must(d.NewDomain()), must(d.CreateCQ(1))
	q := must(pd.CreateQP(rdma.QPConfig{SendCQ: cq, SendDepth: 1, SignalAll: true}))
	a := rdma.Defaults()
	a.Address.Destination, a.RemoteQPN = d.Port().Addresses[0].Addr(), q.Number()
	check(q.Connect(t.Context(), a))
	source := must(pd.Register(make([]byte, 100), mr.LocalRead))
	sink := must(pd.RegisterBacking(mr.Sink{WriterAt: neverReady{}}, 0, 100, mr.LocalWrite|mr.RemoteWrite))
	check(q.PostSend(&queue.Send{Op: queue.OpWrite, RKey: sink.Key}, source.Segment(0, 100)))
	(&pair{t: t, cq: cq}).expect(queue.Success)
	wantIs(t, sink.Close(), mr.ErrNotReady)
	wantIs(t, sink.Close(), rdma.ErrClosed)
	if regions := must(d.Status()).Regions; regions != 1 {
		t.Errorf("%d regions remain", regions)
	}
}
