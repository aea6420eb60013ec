package wire_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// Each test here is one habit of a ConnectX, and what roced does about it. ARP, ping and the naming of GIDs
// need a kernel: see internal/link and test/interop.

func TestMigReqECTAndIPIDAreAsACardSendsThem(t *testing.T) {
	p := newPeer(t)
	sent := p.post(queue.Send{Op: queue.OpSend}, 0, 3*mtu)
	for i, k := range sent {
		equal(t, "MigReq, ECN and ID", fmt.Sprint(k.migReq, k.tos, k.id-sent[0].id), fmt.Sprint(true, 2, i))
	}
	for psn, migReq := range []bool{true, false} {
		k := p.write(uint32(psn), 0, nil)[0]
		k.migReq, k.id = migReq, 0xBEEF
		p.expect(p.send(k), reply(ack, uint32(psn)))
	}
}

func TestTheICRCCoversTheRealIPHeader(t *testing.T) {
	p := newPeer(t)
	frame := p.address(p.write(0, 0, []byte{1})[0]).frame()
	ip := frame[14:]
	ip[5], ip[10], ip[11] = ip[5]+1, 0, 0
	be.PutUint16(ip[10:], ipChecksum(ip))
	p.expect(p.sendFrame(link.Frame{Data: frame}))
	p.expectOnlyCount("icrc_errors")
	p.expectMemory(0, nil)
}

func TestEveryCreditCodeAcknowledgesAllBeforeIt(t *testing.T) {
	p := newPeer(t)
	for credits := range byte(0x20) {
		p.enqueue(queue.Send{Op: queue.OpSend}, 0, 1)
		p.post(queue.Send{Op: queue.OpWrite}, 0, 2*mtu)
		p.expect(p.send(reply(credits, 3*uint32(credits)+2)))
		p.expectCompletions(queue.Success, queue.Success)
	}
}

func TestALongMessageAsksForACKsWithinItself(t *testing.T) {
	const packets = 1000
	p := newPeer(t, func(s *setup) { s.size = packets * mtu })
	var arrived []packet
	for sent := p.post(queue.Send{Op: queue.OpWrite}, 0, packets*mtu); len(sent) > 0; {
		arrived = append(arrived, sent...)
		asking := slices.DeleteFunc(sent, func(k packet) bool { return !k.ask })
		sent = p.send(reply(ack, asking[len(asking)-1].psn))
	}
	p.expect(arrived, p.write(0, 0, p.memory)...)
	p.expectCompletions(queue.Success)
}

func TestABurstPastAGapEarnsOneNAK(t *testing.T) {
	const packets = 5000
	inEachMode(t, func(t *testing.T, mode func(*setup)) {
		p := newPeer(t, mode, func(s *setup) { s.size = packets * mtu })
		data := noise(1, packets*mtu)
		burst := p.write(0, 0, data)
		p.expect(p.send(slices.Delete(slices.Clone(burst), 10, 11)...), reply(nakSequence, 10))
		p.expectMemory(0, data[:10*mtu])
		equal(t, "out_of_sequence", p.counters().OutOfSequence, packets-11)
		replies := p.send(burst[10:]...)
		if !p.setup.goBackN { // what was kept comes again, and duplicates earn ACKs
			replies = slices.DeleteFunc(replies, func(k packet) bool { return k.syndrome == ack && k.psn < packets-1 })
		}
		p.expect(replies, reply(ack, packets-1))
		p.expectMemory(0, data)
	})
}

func TestARepeatedREADContinuesWithMiddleOrLast(t *testing.T) {
	p := newPeer(t)
	whole := response(0, p.memory[:4*mtu])
	p.expect(p.send(p.read(0, 0, 4*mtu)), whole...)
	for from := range 4 {
		p.expect(p.send(p.read(uint32(from), from*mtu, (4-from)*mtu)), whole[from:]...)
	}
}

func TestAResumedREADMayContinueOrBeginAfresh(t *testing.T) {
	data := noise(1, 4*mtu)
	for _, rest := range [][]packet{response(0, data)[1:], response(1, data[mtu:])} {
		p := newPeer(t)
		p.post(queue.Send{Op: queue.OpRead}, 0, len(data))
		p.expect(p.judged(p.send(response(0, data)[0], response(0, data)[2])), packet{op: readRequest, psn: 1})
		p.expect(p.send(rest...))
		p.expectCompletions(queue.Success)
		p.expectMemory(0, data)
	}
}

func TestRepeatedREADsDoNotCountAgainstTheDepth(t *testing.T) {
	p := newPeer(t)
	var reads, answers []packet
	for i := range rdma.MaxRdAtomic + 1 {
		reads = append(reads, p.read(uint32(i), i, 8))
		answers = append(answers, response(uint32(i), p.memory[i:i+8])...)
	}
	p.expect(p.send(reads[:rdma.MaxRdAtomic]...), answers[:rdma.MaxRdAtomic]...)
	// The new one takes the place of the oldest, which the card cannot still be waiting for.
	p.expect(p.send(reads...), answers[1:]...)
	p.expectState(queue.ReadyToSend)
}

func TestReadDepthsAreRoundedUpToAPowerOfTwo(t *testing.T) {
	p := newPeer(t, func(s *setup) { s.MaxRdAtomic, s.MaxDestRdAtomic = 3, 9 })
	a, err := p.qp.Query()
	p.must(err)
	equal(t, "the depths", fmt.Sprint(a.MaxRdAtomic, a.MaxDestRdAtomic), "4 16")
	for range 10 {
		p.enqueue(queue.Send{Op: queue.OpRead}, 0, 8)
	}
	equal(t, "the READs in flight", len(p.settle()), 4)
}

func TestASlowNAKForAWrongKeyIsAwaited(t *testing.T) {
	p := newPeer(t)
	for psn := range uint32(20) { // a round trip of 2 µs makes the probes as eager as they get
		p.post(queue.Send{Op: queue.OpWrite}, 0, 1)
		p.wait(2 * time.Microsecond)
		p.send(reply(ack, psn))
		p.expectCompletions(queue.Success)
	}
	p.post(queue.Send{Op: queue.OpWrite}, 0, 1)
	p.wait(100 * time.Millisecond)
	p.send(reply(nakAccess, 20))
	p.expectCompletions(queue.RemoteAccessError)
}

func TestAnRNRNAKOnTheImmediateRepeatsOnlyThatPacket(t *testing.T) {
	p := newPeer(t)
	sent := p.post(queue.Send{Op: queue.OpWriteImm}, 0, 3*mtu)
	p.expect(p.send(reply(rnrNak|1, 2)))
	p.expect(p.wait(10*time.Microsecond), sent[2])
}

func TestVLANZeroCountsAsUntagged(t *testing.T) {
	p := newPeer(t)
	k := p.write(0, 0, []byte{1})[0]
	k.tagged, k.tag = true, 3<<13
	replies := p.send(k)
	p.expect(replies, reply(ack, 0))
	equal(t, "the reply's tag", replies[0].tagged, false)
}

func TestThePathMTUIsTheLinksLess96(t *testing.T) {
	for linkMTU, want := range map[int]bth.MTU{1500: 1024, 2143: 1024, 2144: 2048, 4191: 2048, 4192: 4096, 4200: 4096, 9000: 4096} {
		equal(t, fmt.Sprint("the path MTU at ", linkMTU), newPeer(t, func(s *setup) { s.linkMTU = linkMTU }).device.MTU(), want)
	}
}

func TestCountersHaveTheCardsNamesAndMeanings(t *testing.T) {
	send, read := queue.Send{Op: queue.OpSend}, queue.Send{Op: queue.OpRead}
	for name, provoke := range map[string]func(*peer){
		"out_of_sequence":       func(p *peer) { p.send(p.write(1, 0, nil)...) },
		"duplicate_request":     func(p *peer) { p.send(p.write(psnMask, 0, nil)...) },
		"out_of_buffer":         func(p *peer) { p.send(message(0, nil)...) },
		"packet_seq_err":        func(p *peer) { p.post(send, 0, 1); p.send(reply(nakSequence, 0)) },
		"rnr_nak_retry_err":     func(p *peer) { p.post(send, 0, 1); p.send(reply(rnrNak, 0)) },
		"local_ack_timeout_err": func(p *peer) { p.post(send, 0, 1); p.wait(70 * time.Millisecond) },
		"req_cqe_error":         func(p *peer) { p.post(send, 0, 1); p.send(reply(nakInvalid, 0)) },
		"resp_cqe_error":        func(p *peer) { p.postReceive(0, 1); p.send(message(0, []byte{1, 2})...) },
		"implied_nak_seq_err":   func(p *peer) { p.post(read, 0, 1); p.post(send, 0, 1); p.judged(p.send(reply(ack, 1))) },
	} {
		p := newPeer(t)
		provoke(p)
		equal(t, name, p.counts()[name], 1)
	}
}

func TestAnySourcePortIsTaken(t *testing.T) {
	p := newPeer(t)
	for psn, port := range []uint16{0, 69, 72, 4791, 0xFFFF} {
		k := p.write(uint32(psn), 0, nil)[0]
		k.sourcePort = port
		p.expect(p.send(k), reply(ack, uint32(psn)))
	}
}
