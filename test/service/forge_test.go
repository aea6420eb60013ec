package service_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link/fault"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

const forgedSize = 32 << 10

// connectAcrossTheWrap returns the requester of a new connection.
func connectAcrossTheWrap(t *testing.T, from, to *testbed.Host, requester, responder *testbed.NIC) *rdma.QP {
	ours, theirs := requester.NewQP(rdma.QPConfig{Transport: bth.RC}), responder.NewQP(rdma.QPConfig{Transport: bth.RC})
	a := rdma.Defaults()
	a.SendPSN, a.ReceivePSN = bth.MaxPSN-2, bth.MaxPSN-2
	a.Address.Destination, a.RemoteQPN = to.IPv4, theirs.Number()
	must(t, ours.Connect(t.Context(), a))
	a.Address.Destination, a.RemoteQPN = from.IPv4, ours.Number()
	must(t, theirs.Connect(t.Context(), a))
	return ours
}

// eachWay gives a test rules on the requester's way out, on the responder's way in, and within one device.
func eachWay(t *testing.T, test func(t *testing.T, add func(fault.Rule), write func() queue.Status, reconnect func())) {
	for _, way := range []fault.Direction{fault.Out, fault.In, fault.Both} {
		t.Run(string(way), func(t *testing.T) {
			n := testbed.New(t, testbed.Options{MTU: 1500})
			requester := n.A.OpenNIC(device.Config{}, 2*forgedSize)
			to, responder := n.A, requester
			if way != fault.Both {
				to, responder = n.B, n.B.OpenNIC(device.Config{}, 2*forgedSize)
			}
			injector := fault.NewInjector(requester.Device)
			if way == fault.In {
				injector = fault.NewInjector(responder.Device)
			}
			var q *rdma.QP
			reconnect := func() { q = connectAcrossTheWrap(t, n.A, to, requester, responder) }
			reconnect()
			writes := 0
			test(t, func(r fault.Rule) {
				r.Direction = way
				_, err := injector.Add(r)
				must(t, err)
			}, func() queue.Status {
				writes++
				data := testenv.Noise(writes, forgedSize)
				copy(requester.Memory, data)
				request := queue.Send{Op: queue.OpWrite, RemoteAddr: responder.Region.Addr + forgedSize, RKey: responder.Region.Key}
				must(t, q.PostSend(&request, requester.Region.Segment(0, forgedSize)))
				status := requester.Next().Status
				if responder.Counters(); status == queue.Success { // orders the loop's writes before our reads
					testenv.SameBytes(t, fmt.Sprint("WRITE ", writes), responder.Memory[forgedSize:], data)
				}
				return status
			}, reconnect)
		})
	}
}

func TestRelativePSNsAndRoundsStartAfreshWithEachConnection(t *testing.T) {
	eachWay(t, func(t *testing.T, add func(fault.Rule), write func() queue.Status, reconnect func()) {
		psn := bth.PSN(forgedSize/1024 + 5)
		add(fault.Rule{Action: fault.RNRNak, Syndrome: bth.RNRNak(1), RelativePSN: &psn, Round: 1, Probability: 1})
		add(fault.Rule{Action: fault.Nak, Syndrome: bth.NakRemoteAccess, RelativePSN: &psn, Round: 2, Probability: 1})
		for range 2 {
			equal(t, "the first WRITE's status", write(), queue.Success)
			equal(t, "the second's", write(), queue.RemoteAccessError)
			reconnect()
		}
	})
}

// A forged NAK or ACK that covered a lost packet would complete a WRITE with a hole in it.
func TestForgedAnswersAcknowledgeNothingThatWasLost(t *testing.T) {
	eachWay(t, func(t *testing.T, add func(fault.Rule), write func() queue.Status, _ func()) {
		seeds := rand.New(rand.NewPCG(1, 2))
		for _, r := range []fault.Rule{
			{Action: fault.Drop}, {Action: fault.Corrupt}, {Action: fault.StaleAck},
			{Action: fault.RNRNak, Syndrome: bth.RNRNak(1)}, {Action: fault.Nak, Syndrome: bth.NakSequence},
		} {
			r.Probability, r.Seed, r.Round = 0.03, seeds.Uint64(), 1
			add(r)
		}
		for range 20 {
			equal(t, "the status", write(), queue.Success)
		}
	})
}
