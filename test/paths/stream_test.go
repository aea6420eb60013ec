package paths

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
)

const (
	mtu                 = 1024
	maxMessage, offsets = 64 << 20, 1 << 20
)

// All runs share their memory, of which only the pages in use cost anything. Each message starts at another
// offset of the noise, so what an earlier one left in the sink never passes for it.
var (
	noise = sync.OnceValue(func() []byte {
		b := make([]byte, maxMessage+offsets)
		_, _ = rand.NewChaCha8([32]byte{}).Read(b)
		return b
	})
	sink       = sync.OnceValue(func() []byte { return make([]byte, 256<<20) })
	lastOffset int
)

// load is what one client does, with another on the far host.
type load struct {
	op               queue.Op
	qps, size, depth int
	once             bool // each queue pair posts its depth, and no more
	dead             bool // the far queue pairs are gone
	fromB            bool
	after, quitAfter time.Duration // when it starts, and if not zero when it closes its queue pairs
}

// client is a program's hold on a device, with a doorbell of its own.
type client struct {
	pd           *device.Domain
	cq           *device.CQ
	source, sink *rdma.Region
}

type heapRings struct{}

func (heapRings) Take(shape queue.Shape) (queue.Place, error) { return shape.OnHeap(), nil }
func (heapRings) Give(queue.Place)                            {}

func newClient(h *host, completions int) client {
	tenant := testenv.Must(h.device.NewTenant(new(queue.Doorbell), heapRings{}, func(rdma.Event) {}))
	pd := tenant.NewDomain()
	return client{
		pd: pd, cq: testenv.Must(tenant.CreateCQ(completions, nil)),
		source: testenv.Must(pd.RegisterAt(noise(), 0, mr.RemoteRead)), sink: testenv.Must(pd.RegisterAt(sink(), 0, mr.LocalWrite|mr.RemoteWrite)),
	}
}

// stream is a load at work.
type stream struct {
	load
	world           *world
	near, far       client
	connections     []*connection
	startAt, quitAt clock.Instant // Never once that is done
	completions     [64]queue.Completion

	outstanding int
	failed      int // queue pairs
	latencies   []time.Duration
}

type connection struct {
	near, far         *rdma.QP
	messages          []message // a ring
	posted, completed int
	failed            bool
}

type message struct {
	from, to int // offsets in the noise and the sink
	postedAt clock.Instant
}

func newStream(w *world, l load) *stream {
	near, far := w.hosts[0], w.hosts[1]
	if l.fromB {
		near, far = far, near
	}
	s := &stream{load: l, world: w, near: newClient(near, l.qps*l.depth), far: newClient(far, l.qps*l.depth), startAt: w.now.Add(l.after)}
	if s.quitAt = clock.Never; l.quitAfter > 0 {
		s.quitAt = w.now.Add(l.quitAfter)
	}
	for range l.qps {
		c := &connection{
			near:     testenv.Must(s.near.pd.CreateQP(rdma.QPConfig{SendCQ: s.near.cq, SendDepth: l.depth, SignalAll: true})),
			far:      testenv.Must(s.far.pd.CreateQP(rdma.QPConfig{SendCQ: s.far.cq, ReceiveDepth: l.depth})),
			messages: make([]message, l.depth),
		}
		for i := range c.messages {
			c.messages[i].to = w.sinkUsed
			w.sinkUsed += l.size
		}
		nearPSN, farPSN := near.device.RandomPSN(), far.device.RandomPSN()
		connect(c.near, c.far, far, nearPSN, farPSN)
		connect(c.far, c.near, near, farPSN, nearPSN)
		s.connections = append(s.connections, c)
	}
	if l.dead {
		for _, c := range s.connections {
			near.port.gone[c.far.Number()] = true
			testenv.Check(c.far.Close())
		}
	}
	near.streams = append(near.streams, s)
	return s
}

// connect uses perftest's time-out and retry count.
func connect(q, peer *rdma.QP, at *host, sendPSN, receivePSN bth.PSN) {
	a := rdma.Defaults()
	a.Address.Destination, a.RemoteQPN, a.MTU, a.SendPSN, a.ReceivePSN = at.addr, peer.Number(), mtu, sendPSN, receivePSN
	testenv.Check(q.Connect(context.Background(), a))
}

// step reports whether there was anything to do.
func (s *stream) step(now clock.Instant) bool {
	if now >= s.startAt {
		s.startAt = clock.Never
		for i := range s.connections {
			for range s.depth {
				s.post(i, now)
			}
		}
		return true
	}
	if now >= s.quitAt {
		s.quitAt = clock.Never
		for _, c := range s.connections {
			testenv.Check(c.near.Close())
		}
		return true
	}
	count := s.near.cq.Poll(s.completions[:])
	for _, done := range s.completions[:count] {
		s.complete(int(done.ID), done.Status, now)
	}
	if count > 0 && s.op == queue.OpSend {
		s.far.cq.Poll(s.completions[:count])
	}
	return count > 0
}

func (s *stream) post(index int, now clock.Instant) {
	c := s.connections[index]
	m := &c.messages[c.posted%s.depth]
	lastOffset = (lastOffset + 4099) % offsets
	m.from, m.postedAt = lastOffset, now
	c.posted++
	s.outstanding++
	request := queue.Send{ID: uint64(index), Op: s.op, RemoteAddr: uint64(m.to), RKey: s.far.sink.Key}
	local := s.near.source.Segment(m.from, s.size)
	switch s.op {
	case queue.OpRead:
		request.RemoteAddr, request.RKey, local = uint64(m.from), s.far.source.Key, s.near.sink.Segment(m.to, s.size)
	case queue.OpSend:
		testenv.Check(c.far.PostRecv(0, s.far.sink.Segment(m.to, s.size)))
	}
	testenv.Check(c.near.PostSend(&request, local))
}

func (s *stream) complete(index int, status queue.Status, now clock.Instant) {
	c := s.connections[index]
	s.outstanding--
	if status != queue.Success {
		if !c.failed {
			c.failed = true
			s.failed++
			s.world.trace("%#x fails: %v", uint32(c.near.Number()), status)
		}
		return
	}
	m := c.messages[c.completed%s.depth]
	c.completed++
	s.compare(m, s.size)
	s.latencies = append(s.latencies, now.Sub(m.postedAt))
	if !s.once {
		s.post(index, now)
	}
}

func (s *stream) compare(m message, length int) {
	if !bytes.Equal(sink()[m.to:][:length], noise()[m.from:][:length]) {
		s.world.wrong++
	}
}

// received returns the bytes that each connection has delivered, those of unfinished messages included.
func (s *stream) received() []int {
	counts := make([]int, len(s.connections))
	for i, c := range s.connections {
		switch {
		case s.dead:
		case s.op == queue.OpRead:
			counts[i] = int(testenv.Must(c.near.Status()).ReceivedBytes)
		default:
			counts[i] = int(testenv.Must(c.far.Status()).ReceivedBytes)
		}
	}
	return counts
}

// finish checks what has arrived of the unfinished messages, and takes the age of the oldest for a latency.
func (s *stream) finish(now clock.Instant) {
	for i, received := range s.received() {
		c := s.connections[i]
		for n := c.completed; n < c.posted; n++ {
			s.compare(c.messages[n%s.depth], min(max(received-n*s.size, 0), s.size))
		}
		if c.completed < c.posted {
			s.latencies = append(s.latencies, now.Sub(c.messages[c.completed%s.depth].postedAt))
		}
	}
}
