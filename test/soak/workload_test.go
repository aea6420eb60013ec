//go:build soak

package soak_test

import (
	"context"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

const maxMessage = 512 << 10

// workload uses the daemon in host A through each of its front ends, from a card in host B.
type workload struct {
	t       *testing.T
	network *testbed.Network
	daemon  *testbed.Daemon
	peer    *testbed.NIC
	random  *rand.Rand

	rounds, queuePairs, checked int
}

func newWorkload(t *testing.T, n *testbed.Network, daemon *testbed.Daemon, peer *testbed.NIC) *workload {
	return &workload{t: t, network: n, daemon: daemon, peer: peer, random: rand.New(rand.NewPCG(1, 2))}
}

func (w *workload) round() {
	ctx, cancel := context.WithTimeout(w.t.Context(), testbed.Deadline)
	defer cancel()
	w.session(ctx)
	w.datagram(ctx)
	if w.rounds++; w.rounds%4 == 0 {
		w.perftest(ctx)
	}
}

func (w *workload) size() int { return 1 + w.random.IntN(maxMessage) }

func (w *workload) check(what string, got, want []byte) {
	w.t.Helper()
	testenv.SameBytes(w.t, what, got, want)
	w.checked += len(want)
}

func (w *workload) connectPeer(ctx context.Context, to bth.QPN) *rdma.QP {
	q, a := w.peer.NewQP(rdma.QPConfig{}), rdma.Defaults()
	a.Address.Destination, a.RemoteQPN = w.network.A.IPv4, to
	must(w.t, q.Connect(ctx, a))
	w.queuePairs++
	return q
}

// session opens the daemon's device, moves random bytes with each operation, and leaves without tidying up.
func (w *workload) session(ctx context.Context) {
	t := w.t
	d, err := client.Dial(ctx, w.daemon.Socket)
	must(t, err)
	defer d.Close()
	memory := make([]byte, maxMessage)
	if w.rounds%2 == 0 {
		mapped, err := d.Map(maxMessage)
		must(t, err)
		memory = mapped.Bytes
	}
	pd, err := d.NewDomain()
	must(t, err)
	region, err := pd.Register(memory, mr.LocalWrite|mr.Remote)
	must(t, err)
	cq, err := d.CreateCQ(4)
	must(t, err)
	ours, err := pd.CreateQP(rdma.QPConfig{SendCQ: cq, SendDepth: 1, SignalAll: true})
	must(t, err)
	theirs, a := w.connectPeer(ctx, ours.Number()), rdma.Defaults()
	defer theirs.Close()
	a.Address.Destination, a.RemoteQPN = w.network.B.IPv4, theirs.Number()
	must(t, ours.Connect(ctx, a))

	request := func(op queue.Op, size int) {
		must(t, ours.PostSend(&queue.Send{Op: op, RemoteAddr: w.peer.Region.Addr, RKey: w.peer.Region.Key}, region.Segment(0, size)))
		var c [1]queue.Completion
		if _, err := cq.Wait(ctx, c[:]); err != nil || c[0].Status != queue.Success {
			t.Fatal(op, err, c[0].Status, ours.Err())
		}
	}
	peerRequest := func(op queue.Op, size int) {
		must(t, theirs.PostSend(&queue.Send{Op: op, RemoteAddr: region.Addr, RKey: region.Key}, w.peer.Region.Segment(0, size)))
		w.peer.Complete()
	}
	move := func(what string, from, to []byte, run func(size int)) {
		want := testenv.Noise(w.random.Int(), w.size())
		copy(from, want)
		run(len(want))
		w.check(what, to[:len(want)], want)
	}
	move("our WRITE", memory, w.peer.Memory, func(size int) { request(queue.OpWrite, size) })
	move("our READ", w.peer.Memory, memory, func(size int) { request(queue.OpRead, size) })
	move("the peer's WRITE", w.peer.Memory, memory, func(size int) { peerRequest(queue.OpWrite, size) })
	move("the peer's READ", memory, w.peer.Memory, func(size int) { peerRequest(queue.OpRead, size) })
	move("our SEND", memory, w.peer.Memory, func(size int) {
		must(t, theirs.PostRecv(0, w.peer.Region.Segment(0, size)))
		request(queue.OpSend, size)
		w.peer.Complete()
	})
}

// datagram asks for the pattern on a loc_qpn that is new, so that old ones must make way.
func (w *workload) datagram(ctx context.Context) {
	local, want := bth.QPN(0x100+w.rounds), make([]byte, w.size())
	q := w.connectPeer(ctx, local)
	defer q.Close()
	must(w.t, q.PostRecv(0))
	before := w.daemon.Status().Control.Counters
	w.network.B.SendControl(w.network.A.IPv4, datagram.Datagram{
		QPValid: true, QP: datagram.QPInfo{RemoteQPN: q.Number(), LocalQPN: local, RKey: w.peer.Region.Key, BaseAddr: w.peer.Region.Addr},
		TransferValid: true, Start: true, Transfer: datagram.Transfer{Length: uint32(len(want)), WithImmediate: true},
	}.Append(nil))
	w.peer.Complete()
	pattern.Bits64.Fill(want, 0)
	w.check("the pattern", w.peer.Memory[:len(want)], want)
	w.daemon.Await("the last ACK", func() bool { return w.daemon.Status().Control.Counters.Complete > before.Complete })
}

func (w *workload) perftest(ctx context.Context) {
	options := perftest.Options{
		Test: perftest.Test{Verb: perftest.Write}, Host: w.network.A.IPv4.String(), Port: perftest.DefaultPort,
		Size: 8192, Iterations: 10, QPs: 4, AckTimeout: perftest.DefaultAckTimeout,
	}
	must(w.t, w.network.B.Do(func() error { return perftest.Run(ctx, w.peer.Device, options, perftest.JSON(io.Discard)) }))
	w.queuePairs += options.QPs
}
