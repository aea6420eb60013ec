package session

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
)

// gatedSpace is a client's real memory. One access can be made to stick, once it has done its work.
type gatedSpace struct {
	addressSpace
	reads, writes gate
}

type gate struct {
	armed         atomic.Bool
	passed        atomic.Int32
	stuck, opened chan struct{}
	open          func()
}

func (g *gate) arm(t *testing.T) {
	g.stuck, g.opened = make(chan struct{}), make(chan struct{})
	g.open = sync.OnceFunc(func() { close(g.opened) })
	t.Cleanup(g.open)
	g.armed.Store(true)
}

func (g *gate) pass() {
	g.passed.Add(1)
	if g.armed.Swap(false) {
		close(g.stuck)
		<-g.opened
	}
}

func (s *gatedSpace) ReadAt(dst []byte, at int64) (int, error) {
	defer s.reads.pass()
	return s.addressSpace.ReadAt(dst, at)
}

func (s *gatedSpace) Write(src []byte, address uint64, lastWord int) error {
	defer s.writes.pass()
	return s.addressSpace.Write(src, address, lastWord)
}

type stuckRig struct {
	*user
	space     *gatedSpace
	bystander *user
}

func newStuckRig(t *testing.T) stuckRig {
	v, space := newService(t), &gatedSpace{}
	var given atomic.Bool // to the first user
	v.openSpace = func(files []*os.File) (_ addressSpace, err error) {
		if given.Swap(true) {
			return addressSpaceOf(files)
		}
		space.addressSpace, err = addressSpaceOf(files)
		return space, err
	}
	return stuckRig{newUser(t, v, owner), space, newUser(t, v, stranger)}
}

// stick posts a request, and returns when the engine has gone on without its access.
func (r stuckRig) stick(t *testing.T, g *gate, request queue.Send, length int) {
	t.Helper()
	g.arm(t)
	request.RemoteAddr, request.RKey = r.region.Addr+1<<15, r.region.Key
	check(r.a.PostSend(&request, r.region.Segment(0, length)))
	<-g.stuck
	r.bystander.works(t)
	r.nothingCompletes(t)
}

func (r stuckRig) nothingCompletes(t *testing.T) {
	t.Helper()
	if c := make([]queue.Completion, 1); r.cq.Poll(c) > 0 {
		t.Fatalf("%+v came while an access was under way", c[0])
	}
}

func (r stuckRig) expect(t *testing.T, want queue.Status) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Deadline)
	defer cancel()
	var c [1]queue.Completion
	if _, err := r.cq.Wait(ctx, c[:]); err != nil || c[0].Status != want {
		t.Fatalf("the completion is %+v (%v), want %v", c[0], err, want)
	}
}

func TestAStuckAccessHoldsUpItsClientAlone(t *testing.T) {
	const length, remote = 20000, 1 << 15
	for _, op := range []queue.Op{queue.OpWrite, queue.OpSend, queue.OpRead} {
		for _, writes := range []bool{false, true} {
			r := newStuckRig(t)
			from, to, g := r.memory[:length], r.memory[remote:][:length], &r.space.reads
			if op == queue.OpRead {
				from, to = to, from
			}
			if writes {
				g = &r.space.writes
			}
			copy(from, testenv.Noise(1, length))
			check(r.b.PostRecv(1, r.region.Segment(remote, length)))
			r.stick(t, g, queue.Send{Op: op}, length)
			g.open()
			r.expect(t, queue.Success)
			testenv.SameBytes(t, "the message", to, from)
		}
	}
}

func TestALateWriteLandsOnce(t *testing.T) {
	for op, at := range map[queue.Op]int{queue.OpWrite: 1 << 15, queue.OpSend: 1 << 15, queue.OpRead: 0} {
		r := newStuckRig(t)
		copy(r.memory, "a word..")
		copy(r.memory[1<<15:], "a word..")
		check(r.b.PostRecv(1, r.region.Segment(1<<15, 8)))
		r.stick(t, &r.space.writes, queue.Send{Op: op}, 8)
		copy(r.memory[at:], "consumed")
		r.space.writes.open()
		r.expect(t, queue.Success)
		if got := r.memory[at:][:8]; !bytes.Equal(got, []byte("consumed")) {
			t.Errorf("operation %d: the program's store has become %q", op, got)
		}
	}
}

func TestALateAtomicIsAppliedOnce(t *testing.T) {
	for _, writes := range []bool{false, true} {
		r := newStuckRig(t)
		g := &r.space.reads
		if writes {
			g = &r.space.writes
		}
		binary.NativeEndian.PutUint64(r.memory[1<<15:], 40)
		r.stick(t, g, queue.Send{Op: queue.OpFetchAdd, SwapOrAdd: 2}, 8)
		g.open()
		r.expect(t, queue.Success)
		if old, now := binary.NativeEndian.Uint64(r.memory), binary.NativeEndian.Uint64(r.memory[1<<15:]); old != 40 || now != 42 {
			t.Errorf("the atomic found %d and left %d", old, now)
		}
	}
}

func TestAReadWaitsForItsBufferWithoutRetries(t *testing.T) {
	r := newStuckRig(t)
	before := must(r.a.Status()).RetransmittedPackets
	r.stick(t, &r.space.writes, queue.Send{Op: queue.OpFetchAdd}, 8) // adding zero writes only the result
	for must(r.a.Status()).RetransmittedPackets < before+50 {
		r.nothingCompletes(t)
	}
	r.space.writes.open()
	r.expect(t, queue.Success)
}

func TestMemoryIsGivenBackOnlyAfterALateWrite(t *testing.T) {
	for name, giveBack := range map[string]func(stuckRig) error{
		"deregistration": func(r stuckRig) error { return r.region.Close() },
		"a flush": func(r stuckRig) error {
			return r.a.Modify(t.Context(), rdma.Attributes{State: queue.Error}, rdma.SetState)
		},
	} {
		r := newStuckRig(t)
		r.stick(t, &r.space.writes, queue.Send{Op: queue.OpRead}, 8)
		result := make(chan error, 1)
		go func() { result <- giveBack(r) }()
		for range 50 {
			r.bystander.works(t)
			runtime.Gosched()
		}
		r.nothingCompletes(t)
		if len(result) > 0 {
			t.Errorf("%s has returned while a write was under way", name)
		}
		r.space.writes.open()
		check(<-result)
		if name == "a flush" {
			r.expect(t, queue.Flushed)
		}
	}
}
