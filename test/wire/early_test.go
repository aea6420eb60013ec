package wire_test

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/reorder"
)

// empties returns WRITEs of no bytes, from one PSN to another.
func empties(first, last uint32) (packets []packet) {
	for psn := first; psn <= last; psn++ {
		packets = append(packets, packet{op: writeOnly, psn: psn, ask: true})
	}
	return packets
}

func TestKeptRequestsExecuteInOrderAndOnce(t *testing.T) {
	const first, counter = psnMask - 3, 8 * mtu
	for seed := range uint64(50) {
		p, random := newPeer(t, func(s *setup) { s.ReceivePSN = first }), rand.New(rand.NewPCG(seed, 0))
		older, newer, sent := noise(1, 3*mtu), noise(2, 2*mtu), noise(3, mtu+1)
		start := binary.NativeEndian.Uint64(p.memory[counter:])
		p.postReceive(4*mtu, len(sent))
		p.postReceive(6*mtu, len(sent))
		requests := slices.Concat(p.write(first, 0, older), []packet{p.add(first+3, counter, 1)}, p.write(first+4, 0, newer),
			[]packet{p.read(first+6, 0, 3*mtu), p.add(first+9, counter, 2)}, message(first+10, sent))
		early := slices.Repeat(requests[1:], 2)
		random.Shuffle(len(early), func(i, j int) { early[i], early[j] = early[j], early[i] })
		p.expect(p.send(early...), reply(nakSequence, first))
		p.expectMemory(0, nil)

		written, replies := slices.Concat(newer, older[2*mtu:]), p.send(requests[0])
		p.expect(replies, slices.Concat([]packet{{op: atomicAck, psn: psnMask}}, response(2, written),
			[]packet{{op: atomicAck, psn: 5}, reply(ack, 7)})...)
		equal(t, "what the atomics found", [2]uint64{replies[0].original, replies[4].original}, [2]uint64{start, start + 1})

		p.send(requests...) // as from a sender that goes back N
		p.expectCompletions(queue.Success)
		copy(p.pristine[guard+4*mtu:], sent)
		binary.NativeEndian.PutUint64(p.pristine[guard+counter:], start+3)
		p.expectMemory(0, written)
	}
}

func TestEachGapAmongKeptPacketsEarnsItsNAK(t *testing.T) {
	p := newPeer(t)
	p.expect(p.send(slices.Concat(empties(1, 4), empties(6, 9))...), reply(nakSequence, 0))
	p.expect(p.judged(p.send(empties(0, 0)...)), reply(nakSequence, 5))
	p.expect(p.send(empties(5, 5)...), reply(ack, 9))
	p.expect(p.wait(time.Hour))
}

func TestEachOfTwinsIsAnsweredAndNeitherPassesForALatePacket(t *testing.T) {
	p := newPeer(t)
	p.expect(p.send(slices.Concat(empties(1, 4), empties(6, 9))...), reply(nakSequence, 0))
	twins := slices.Repeat(empties(0, 0), 2)
	p.expect(p.send(twins...), reply(nakSequence, 5), reply(nakSequence, 5))
	p.expect(p.send(empties(5, 5)...), reply(ack, 9))
	p.expect(p.send(empties(11, 13)...), reply(nakSequence, 10)) // at once
}

func TestALatePacketAndItsRepairTeachPatience(t *testing.T) {
	p := newPeer(t)
	p.expect(p.send(empties(1, 4)...), reply(nakSequence, 0))
	p.expect(p.send(slices.Concat(empties(0, 0), empties(5, 5), empties(0, 0))...), reply(ack, 5))
	p.expect(p.send(empties(7, 10)...)) // no NAK at once
}

// Each NAK costs a sender that goes back N a retry.
func TestAGapGetsTwoNAKsAtMost(t *testing.T) {
	for _, apart := range []time.Duration{0, 50 * time.Microsecond, time.Millisecond} {
		p := newPeer(t)
		replies := p.send(slices.Concat(empties(0, 0), empties(2, 5))...)
		for range 8 {
			replies = slices.Concat(replies, p.wait(apart), p.send(empties(0, 0)...))
		}
		naks := slices.DeleteFunc(replies, func(k packet) bool { return k.syndrome != nakSequence })
		equal(t, "the NAKs", len(naks), 2)
	}
}

func TestGapsThatProbesFillSoonGetTheirNAKsAgain(t *testing.T) {
	p, gap := newPeer(t), uint32(0)
	for late := 20 * time.Microsecond; late < 2*time.Millisecond; late, gap = late*4/3, gap+3 {
		p.expect(slices.Concat(p.send(empties(gap+1, gap+1)...), p.wait(late), p.send(empties(gap+2, gap+2)...)))
		p.expect(p.send(empties(gap, gap)...), reply(ack, gap+2))
	}
	probes := 0
	for ; probes < 100 && len(slices.Concat(p.send(empties(gap+1, gap+4)...), p.wait(time.Millisecond))) == 0; gap += 5 {
		p.expect(p.send(empties(gap, gap)...), reply(ack, gap+4))
		probes++
	}
	if probes == 0 || probes > 20 {
		t.Errorf("%d probes filled their gaps before one had its NAK", probes)
	}
}

func TestAnRNRAmongKeptPacketsDiscardsThoseBehindIt(t *testing.T) {
	p, data := newPeer(t), noise(1, 8)
	requests := slices.Concat(empties(0, 1), message(2, nil), p.write(3, 0, data))
	p.expect(p.send(requests[1:]...), reply(nakSequence, 0))
	p.expect(p.send(requests[0]), reply(rnrNak|p.setup.RNRTimer, 2))
	p.expect(p.judged(p.send(requests[3])))
	p.postReceive(8, 1)
	p.expect(p.send(requests[2]), reply(ack, 2))
	p.expectMemory(0, nil)
	p.expect(p.send(requests[3]), reply(ack, 3))
	p.expectMemory(0, data)
}

func TestAFaultAmongKeptPacketsEndsTheQueuePairThere(t *testing.T) {
	p, data := newPeer(t), noise(1, 8)
	requests := slices.Concat(empties(0, 0), p.write(1, 0, data), p.write(2, 8, data), p.write(3, 16, data))
	requests[2].rkey++
	p.expect(p.send(requests[1:]...), reply(nakSequence, 0))
	p.expectState(queue.ReadyToSend)
	p.expect(p.send(requests[0]), reply(nakAccess, 2))
	p.expect(p.wait(time.Hour))
	p.expectState(queue.Error)
	p.expectMemory(0, data)
}

func TestALittleReorderingDrawsANAKOnlyInStrictMode(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*setup)) {
		p, data := newPeer(t, mode), noise(1, 4*mtu)
		w := p.write(0, 0, data)
		if atOnce := p.send(w[1]); p.setup.goBackN {
			p.expect(atOnce, reply(nakSequence, 0))
			p.expect(p.send(w[0], w[3]), reply(nakSequence, 1))
			equal(t, "kept_packets", p.counters().KeptPackets, 0)
		} else {
			p.expect(slices.Concat(atOnce, p.send(w[0], w[3]), p.send(w[2]), p.wait(time.Hour)), reply(ack, 3))
			p.expectMemory(0, data)
		}
	})
}

func TestNothingIsKeptBeyondTheReach(t *testing.T) {
	p := newPeer(t)
	p.expect(p.send(empties(1, reorder.Reach+5)...), reply(nakSequence, 0))
	p.expect(p.send(empties(0, 0)...), reply(ack, reorder.Reach))
}

func TestKeptPacketsExpire(t *testing.T) {
	p := newPeer(t)
	p.expect(p.send(empties(1, 5)...), reply(nakSequence, 0))
	p.expect(p.wait(time.Minute))
	p.expect(p.send(empties(1, 3)...)) // these come after the gap's one NAK
	p.expect(p.wait(time.Minute))
	p.expect(p.send(empties(0, 0)...), reply(ack, 0))
}

func TestADeviceKeepsOnlySoManyAndFreesThem(t *testing.T) {
	moveTo := func(state queue.State) func(*peer, *rdma.QP) {
		return func(p *peer, q *rdma.QP) { p.must(q.Modify(t.Context(), rdma.Attributes{State: state}, rdma.SetState)) }
	}
	for name, free := range map[string]func(*peer, *rdma.QP){
		"reset":  moveTo(queue.Reset),
		"error":  moveTo(queue.Error),
		"close":  func(p *peer, q *rdma.QP) { p.must(q.Close()) },
		"expiry": func(p *peer, _ *rdma.QP) { p.wait(time.Minute) },
		"filled": func(p *peer, q *rdma.QP) { p.send(to(q, empties(0, 0))...) },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t)
			var holder *rdma.QP
			for i := range reorder.Capacity/reorder.Reach + 1 {
				q := p.another(rdma.QPConfig{}, p.setup.Attributes)
				p.expect(p.send(to(q, empties(1, reorder.Reach))...), reply(nakSequence, 0))
				if i == 0 {
					holder = q
				}
			}
			equal(t, "kept_packets", p.counters().KeptPackets, reorder.Capacity)
			free(p, holder)
			p.send(empties(1, reorder.Reach)...)
			p.expect(p.send(empties(0, 0)...), reply(ack, reorder.Reach))
		})
	}
}
