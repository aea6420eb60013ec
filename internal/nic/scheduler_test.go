package nic

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/queue"
)

// asOnACable makes the hosts treat their link as one that drops packets, and whose far end may refuse trains.
func (b *bench) asOnACable() *bench {
	for _, h := range []*host{b.a, b.b} {
		h.wire.info.Lossless, h.wire.info.Backend = false, "cable"
	}
	return b
}

func (h *host) checkGates(t *testing.T) {
	for _, p := range h.peers {
		for _, g := range []*gate{&p.pushing, &p.fetching, &p.answering} {
			for _, l := range append(ownersIn(t, &g.lanes), ownersIn(t, &g.express)...) {
				expect(t, "an empty lane waits", l.jobs.empty(), false)
				for _, j := range ownersIn(t, &l.jobs) {
					expect(t, "a job's lane", j.lane, l)
					expect(t, "its queue pair", h.endpoints[j.endpoint.Number], j.endpoint)
				}
			}
		}
	}
}

func TestQueuePairsComeAndGoOnALossyPathAndLeaveNothingBehind(t *testing.T) {
	for seed := range uint64(60) {
		b, random := newBench(t), rand.New(rand.NewPCG(seed, 0))
		b.a.SetLink(damaging{b.a.Link(), random})
		b.b.SetLink(damaging{b.b.Link(), random})
		b.asOnACable()
		keeper, _ := b.connect() // the path lives as long as it does
		var senders []sender
		for posted := 0; posted < 40; {
			switch event, index := random.IntN(12), random.IntN(len(senders)+1); {
			case event == 0:
				b.a.strict, b.b.strict = random.IntN(4) == 0, random.IntN(4) == 0
				near, _ := b.connect()
				senders = append(senders, near)
			case event < 3 && index < len(senders) && senders[index].Sends.Len() < 8:
				senders[index].post([]queue.Op{queue.OpWrite, queue.OpRead}[random.IntN(2)], b.a.key, b.b.key)
				posted++
			case event == 3 && index < len(senders) && random.IntN(4) == 0:
				b.remove(senders[index : index+1])
				senders = append(senders[:index], senders[index+1:]...)
			default:
				b.now = b.now.Add(time.Duration(random.IntN(50_000)))
				[]*host{b.a, b.b}[event%2].Poll(b.now)
			}
			b.a.checkGates(t)
			b.b.checkGates(t)
		}
		for next := b.now; next != clock.Never; next = min(b.a.Deadline(), b.b.Deadline()) {
			b.now = max(b.now, next)
			b.settle(t, b.a, b.b)
		}
		for _, s := range senders {
			expect(t, "requests that are stuck", s.Sends.Len(), 0)
		}
		p := keeper.path.peer
		expect(t, "in the windows", [2]int{p.Pushes.InFlight(), p.Fetches.InFlight()}, [2]int{})
		expect(t, "idle gates", p.pushing.idle() && p.fetching.idle(), true)
		if t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

func TestDeadQueuePairsAreNoStrikeAgainstTrains(t *testing.T) {
	b := newBench(t).asOnACable()
	dead := b.writers(2 * maxStrikes / strike)
	living, _ := b.connect()
	for _, s := range dead {
		must(0, b.b.Remove(b.b.endpoints[s.Number]))
	}
	for next := b.now; next != clock.Never; next = b.a.Deadline() {
		b.now = next
		b.settle(t, b.a, b.b)
	}
	expect(t, "failures", b.a.cq.Queue.Poll(make([]queue.Completion, 64)), len(dead))
	expect(t, "some trials were made", b.a.Counters().TxTrains > 0, true)
	expect(t, "strikes", living.path.peer.strikes, 0)

	living.post(queue.OpWrite, b.a.key, b.b.key)
	expect(t, "completions", b.finish(t), 1)
	expect(t, "the train limit", living.path.peer.trainLimit, anyLength)
}

func TestThePathWithoutLossDoesNotAllocate(t *testing.T) {
	b := newBench(t).asOnACable()
	senders, completions := b.writers(4), make([]queue.Completion, 64)
	b.finish(t)
	round := func() {
		for _, s := range senders {
			s.post(queue.OpWrite, b.a.key, b.b.key)
			s.post(queue.OpRead, b.a.key, b.b.key)
		}
		for done := 0; done < 2*len(senders); done += b.a.cq.Queue.Poll(completions) {
			b.now = b.now.Add(time.Microsecond)
			b.a.Poll(b.now)
			b.b.Poll(b.now)
		}
	}
	for range 20 { // the queues grow to their size
		round()
	}
	expect(t, "allocations in a round", testing.AllocsPerRun(50, round), 0)
	expect(t, "the data has arrived", bytes.Equal(b.a.memory, b.b.memory), true)
}
