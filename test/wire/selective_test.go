package wire_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

func sized(packets int) func(*setup) { return func(s *setup) { s.size = packets * mtu } }

func TestAPeerThatDiscardsGetsPlainGoBackN(t *testing.T) {
	for seed := range uint64(10) {
		p := newPeer(t, sized(1024))
		f := newFarEnd(p, false)
		f.loses = atRandom(seed, 50)
		f.transfer(slices.Repeat([]queue.Op{queue.OpWrite}, 1<<(seed%8))...)
		if c := p.counters(); c.PacketSeqErr == 0 || c.SelectiveRepairs > 0 || f.skips() > c.Probes {
			t.Errorf("seed %d: %d NAKs, %d repairs, %d skips and %d probes", seed, c.PacketSeqErr, c.SelectiveRepairs, f.skips(), c.Probes)
		}
	}
}

// taught returns a far end that the device has seen to keep early packets.
func taught(p *peer) *farEnd {
	p.t.Helper()
	f := newFarEnd(p, true)
	f.loses = firstCopies(100)
	f.transfer(queue.OpWrite)
	equal(p.t, "whether any gap was mended selectively", p.counters().SelectiveRepairs > 0, true)
	return f
}

func TestAPeerThatKeepsGetsOnlyTheGap(t *testing.T) {
	p := newPeer(t, sized(1000))
	f := taught(p)
	f.seen = nil
	copy(p.memory, noise(4, len(p.memory)))
	f.transfer(queue.OpWrite)
	equal(t, "the packets for 1000, of which 10 were lost", len(f.seen), 1010)
}

func TestStrictModeGoesBackNEvenIfThePeerKeeps(t *testing.T) {
	p := newPeer(t, strict, sized(1000))
	f := newFarEnd(p, true)
	f.loses = firstCopies(100)
	f.transfer(queue.OpWrite)
	if c := p.counters(); c.SelectiveRepairs > 0 || c.RetransmittedPackets < 50 {
		t.Errorf("%d repairs, and %d packets sent again", c.SelectiveRepairs, c.RetransmittedPackets)
	}
}

func TestAPeerThatStopsKeepingIsNoticed(t *testing.T) {
	p := newPeer(t, sized(1000))
	f := taught(p)
	f.keeps = false
	for range 3 {
		f.transfer(queue.OpWrite)
	}
	before := p.counters()
	f.transfer(queue.OpWrite)
	equal(t, "the repairs since", p.counters().SelectiveRepairs-before.SelectiveRepairs, 0)
	equal(t, "the time-outs", p.counters().LocalAckTimeoutErr, 0)
}

func TestTheResponsesToARepeatedREADDoNotShowThatThePeerKeeps(t *testing.T) {
	p := newPeer(t)
	p.enqueue(queue.Send{Op: queue.OpWrite}, 0, 1)
	sent := p.post(queue.Send{Op: queue.OpRead}, 0, 4*mtu)
	p.expect(p.send(reply(nakSequence, 0)), sent...)
	p.send(response(1, noise(1, 4*mtu))...)
	p.expectCompletions(queue.Success, queue.Success)
	sent = p.post(queue.Send{Op: queue.OpWrite}, 0, 4*mtu)
	p.expect(p.judged(p.send(reply(nakSequence, 5))), sent...)
}

func TestARepairNeverReachesIntoAREAD(t *testing.T) {
	p := newPeer(t, sized(1000))
	first := taught(p).expected
	p.enqueue(queue.Send{Op: queue.OpWrite}, 0, 3*mtu)
	sent := p.post(queue.Send{Op: queue.OpRead}, 0, 4*mtu)
	p.expect(p.send(reply(nakSequence, first)), sent[0])
	// A second gap right behind the first begins a longer repair, but its packets were only late.
	p.expect(p.send(reply(nakSequence, first+1), reply(ack, first+2)))
	p.send(response(first+3, noise(1, 4*mtu))...)
	p.expectCompletions(queue.Success, queue.Success)
}

func TestAProbeOvertakesARepairThatHasFilledTheWindow(t *testing.T) {
	p := newPeer(t, sized(1000))
	gap := taught(p).expected
	p.post(queue.Send{Op: queue.OpWrite}, 0, 1000*mtu)
	// Each gap follows the last repair, so the repairs grow while the window is cut.
	var repair []packet
	for length := uint32(1); len(repair) == 0 || repair[len(repair)-1].ask; gap, length = gap+length, 4*length {
		if repair = p.send(reply(nakSequence, gap)); length > 1000 {
			t.Fatal("every repair left whole")
		}
	}
	later := p.wait(20 * time.Millisecond)
	equal(t, "whether one of the next three packets asks for an answer", slices.ContainsFunc(later[:3], func(k packet) bool { return k.ask }), true)
}

func TestWritesAndREADsSurviveLossInBothDirections(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			p := newPeer(t, sized(256), func(s *setup) { s.MaxRdAtomic, s.goBackN = 1<<random.IntN(5), seed%6 == 0 })
			f := newFarEnd(p, seed%2 == 1)
			f.loses = atRandom(seed, 15+random.IntN(60))
			for range 3 {
				ops := make([]queue.Op, 1<<random.IntN(7))
				for i := range ops {
					ops[i] = []queue.Op{queue.OpWrite, queue.OpRead}[random.IntN(2)]
				}
				copy(p.memory, noise(byte(random.Uint32()), len(p.memory)))
				f.transfer(ops...)
			}
		})
	}
}

func TestALongREADIsAskedInPiecesWithinTheDepth(t *testing.T) {
	const packets = 3000
	for _, depth := range []uint8{1, 2, rdma.MaxRdAtomic} {
		p := newPeer(t, sized(packets), func(s *setup) { s.MaxRdAtomic = depth })
		f := newFarEnd(p, false)
		for asked := p.post(queue.Send{Op: queue.OpRead}, 0, packets*mtu); len(asked) > 0; {
			if len(asked) > int(depth) {
				t.Fatalf("%d requests are open at a depth of %d", len(asked), depth)
			}
			asked = append(asked[1:], p.send(f.take(asked[0])...)...)
		}
		p.expectCompletions(queue.Success)
		p.expectMemory(0, f.memory)
		equal(t, "whether there were several pieces", len(f.reads) > 2, true)
	}
}

func TestStrictModeAsksForALongREADAtOnce(t *testing.T) {
	p := newPeer(t, strict, sized(3000))
	asked := p.post(queue.Send{Op: queue.OpRead}, 0, len(p.memory))
	p.expect(asked, packet{op: readRequest})
	equal(t, "the length", int(asked[0].length), len(p.memory))
}

func TestAREADNeverReturnsNewerDataThanALaterOne(t *testing.T) {
	const packets = 512
	for seed := range uint64(40) {
		p := newPeer(t, sized(packets))
		f, reads := newFarEnd(p, seed%2 == 1), 2<<(seed%5)
		f.loses, f.changing = atRandom(seed, 60), true
		f.transfer(slices.Repeat([]queue.Op{queue.OpRead}, reads)...)
		var newest uint32
		for read := range slices.Chunk(p.memory, len(p.memory)/reads) {
			var stamps []uint32
			for payload := range slices.Chunk(read, mtu) {
				stamps = append(stamps, be.Uint32(payload))
			}
			if slices.Min(stamps) < newest {
				t.Fatalf("seed %d: a READ has data of request %d, and an earlier one of %d", seed, slices.Min(stamps), newest)
			}
			newest = slices.Max(stamps)
		}
	}
}

func TestResponsesThatSwapPlacesAreNotAskedForAgain(t *testing.T) {
	p, data := newPeer(t), noise(1, 4*mtu)
	r := response(0, data)
	p.post(queue.Send{Op: queue.OpRead}, 0, len(data))
	p.expect(p.judged(p.send(r[1], r[0], r[3], r[2])))
	p.expectCompletions(queue.Success)
	p.expectMemory(0, data)
}

func TestAnswersDoNotWaitBehindAShutWindow(t *testing.T) {
	p := newPeer(t, sized(1000))
	for range 4 {
		q := p.another(rdma.QPConfig{}, p.setup.Attributes)
		p.must(q.PostSend(&queue.Send{Op: queue.OpWrite}, p.region.Segment(0, len(p.memory))))
	}
	p.settle()
	p.expect(p.post(queue.Send{Op: queue.OpWrite}, 0, 1))
	p.expect(p.send(p.read(0, 0, 200*mtu)), response(0, p.memory[:200*mtu])...)
	p.expect(p.send(p.write(200, 0, nil)...), reply(ack, 200))
}
