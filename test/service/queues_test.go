package service_test

import (
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

// writers are queue pairs that each write their own part of one NIC's region to another's.
type writers struct {
	t        *testing.T
	from, to *testbed.NIC
	qps      []*rdma.QP
	rounds   int
}

func connectWriters(t *testing.T, n *testbed.Network, from, to *testbed.NIC, count int, attributes rdma.Attributes) *writers {
	w := &writers{t: t, from: from, to: to}
	for range count {
		ours, theirs := from.NewQP(rdma.QPConfig{Transport: bth.RC}), to.NewQP(rdma.QPConfig{Transport: bth.RC})
		attributes.Address.Destination, attributes.RemoteQPN = n.B.IPv4, theirs.Number()
		must(t, ours.Connect(t.Context(), attributes))
		attributes.Address.Destination, attributes.RemoteQPN = n.A.IPv4, ours.Number()
		must(t, theirs.Connect(t.Context(), attributes))
		w.qps = append(w.qps, ours)
	}
	return w
}

// round writes fresh data, runs meanwhile, and compares.
func (w *writers) round(meanwhile func()) {
	w.rounds++
	copy(w.from.Memory, testenv.Noise(w.rounds, len(w.from.Memory)))
	part := len(w.from.Memory) / len(w.qps)
	for i, q := range w.qps {
		target := w.to.Region.Segment(i*part, part)
		must(w.t, q.PostSend(&queue.Send{Op: queue.OpWrite, RemoteAddr: target.Addr, RKey: target.Key}, w.from.Region.Segment(i*part, part)))
	}
	meanwhile()
	for range w.qps {
		w.from.Complete()
	}
	w.to.Counters() // orders the loop's writes before our reads
	testenv.SameBytes(w.t, "the region", w.to.Memory, w.from.Memory)
}

func TestQueuesThatAreAddedUnderTrafficAreServed(t *testing.T) {
	const size = 8 << 20
	testenv.NeedTools(t, "ethtool")
	n := testbed.New(t, testbed.Options{Queues: 4})
	setQueues := func(count string, directions ...string) {
		for _, direction := range directions {
			n.A.Run("ethtool", "-L", testbed.Interface, direction, count)
			n.B.Run("ethtool", "-L", testbed.Interface, direction, count)
		}
	}
	setQueues("1", "tx", "rx")
	// The limit keeps the first round going while the queues change.
	from := n.A.OpenNIC(device.Config{Backend: "packet", Offload: rdma.OffloadOff, RateLimit: 10e6}, size)
	to := n.B.OpenNIC(device.Config{Backend: "xdp"}, size)
	w := connectWriters(t, n, from, to, 32, rdma.Defaults())
	w.round(func() { setQueues("4", "rx", "tx") })
	w.round(func() {})
	status, err := to.Status()
	must(t, err)
	if status.Queues != 4 {
		t.Errorf("%d queues are served", status.Queues)
	}
}

func TestTwoSlowTransmitQueuesCauseNoRetransmission(t *testing.T) {
	const size = 8 << 20
	n := testbed.New(t, testbed.Options{Queues: 2})
	must(t, n.A.ShapeQueuesByCPU(testbed.Interface, "100mbit"))
	must(t, n.B.ReceiveInOrder(testbed.Interface))
	from, to := n.A.OpenNIC(device.Config{Backend: "packet"}, size), n.B.OpenNIC(device.Config{Backend: "packet"}, size)
	patient := rdma.Defaults()
	patient.Timeout = 0 // with no timers, only the order of packets can cause a repeat
	w := connectWriters(t, n, from, to, 1, patient)
	for range 2 {
		w.round(func() {})
	}
	status, err := w.qps[0].Status()
	must(t, err)
	if status.RetransmittedPackets != 0 || to.Counters().OutOfSequence != 0 {
		t.Errorf("%d packets were sent again, and %d came out of sequence", status.RetransmittedPackets, to.Counters().OutOfSequence)
	}
}
