package wire_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

func TestMessagesOfAwkwardLengthsTouchNothingElse(t *testing.T) {
	for _, length := range awkwardLengths {
		p := newPeer(t, func(s *setup) { s.ReceivePSN = 0xFFFFFE })
		written, sent := noise(1, length), noise(2, length)
		packets := uint32(len(message(0, sent)))
		psn := func(messages uint32) uint32 { return (0xFFFFFE + messages*packets) & psnMask }
		p.expect(p.send(p.write(psn(0), 5, written)...), reply(ack, psn(1)-1))
		p.expectMemory(5, written)
		p.postReceive(7, length)
		p.expect(p.send(message(psn(1), sent)...), reply(ack, psn(2)-1))
		p.expectMemory(7, sent)
		equal(t, "the length", p.expectCompletions(queue.Success)[0].Length, uint32(length))
		p.expect(p.send(p.read(psn(2), 7, length)), response(psn(2), sent)...)
		last := p.send(p.write(psn(3), 0, []byte{1})...)
		p.expect(last, reply(ack, psn(3)))
		equal(t, "the MSN", last[0].msn, 4)
	}
}

func TestAnEmptyREADOrWRITENeedsNoKey(t *testing.T) {
	p := newPeer(t)
	p.expect(p.send(packet{op: writeOnly, ask: true, rkey: 1}), reply(ack, 0))
	p.expect(p.send(packet{op: readRequest, psn: 1, rkey: 1}), response(1, nil)...)
}

func TestDuplicatesLeaveAMessageInProgressAlone(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*setup)) {
		p, data := newPeer(t, mode), noise(1, 3*mtu)
		read, write, answer := p.read(0, 8*mtu, 8), p.write(1, 0, data), response(0, p.memory[8*mtu:][:8])[0]
		p.expect(p.send(read, write[0]), answer)
		write[0].ask = !p.setup.goBackN // within a series of duplicates, only strict mode acknowledges unasked
		p.expect(p.send(read, write[0]), answer, reply(ack, 1))
		p.expect(p.send(write[1:]...), reply(ack, 3))
		p.expectMemory(0, data)
	})
}

// A program may stop its queue pair as soon as it sees the last message, whose sender then needs the ACK.
func TestAStoppedQueuePairSendsTheACKThatARepeatedREADHeldUp(t *testing.T) {
	const length = 200 * mtu // more than one step sends
	moveTo := func(state queue.State) func(*peer) error {
		return func(p *peer) error {
			return p.qp.Modify(t.Context(), rdma.Attributes{State: state}, rdma.SetState)
		}
	}
	for _, stop := range []func(*peer) error{moveTo(queue.Error), moveTo(queue.Reset), func(p *peer) error { return p.qp.Close() }} {
		for _, repeated := range []bool{true, false} {
			p := newPeer(t, func(s *setup) { s.size = length })
			read := p.read(0, 0, length)
			if repeated {
				p.send(read)
			}
			p.postReceive(0, 1)
			p.arrive(read, message(200, []byte{1})[0])
			p.device.Step(p.now)
			p.expectCompletions(queue.Success)
			p.must(stop(p))
			acks := slices.DeleteFunc(p.settle(), func(k packet) bool { return k.op != acknowledge })
			if repeated {
				p.expect(acks, reply(ack, 200))
			} else {
				p.expect(acks) // it must not overtake a first answer
			}
		}
	}
}

func TestADuplicateIsNotExecutedAgain(t *testing.T) {
	p := newPeer(t)
	p.postReceive(100, 1)
	p.postReceive(200, 1)
	old := binary.NativeEndian.Uint64(p.memory)
	for _, payload := range []byte{1, 2} {
		answers := p.send(message(0, []byte{payload})[0], p.add(1, 0, 5))
		equal(t, "the atomic's answer", answers[0].original, old)
	}
	p.expectCompletions(queue.Success)
	p.pristine[guard+100] = 1
	p.expectMemory(0, binary.NativeEndian.AppendUint64(nil, old+5))
}

func TestAnRNRNAKIsFollowedBySilence(t *testing.T) {
	p, data := newPeer(t, func(s *setup) { s.RNRTimer = 5 }), noise(1, 2*mtu)
	write := p.write(0, 0, data)
	write[1].op, write[1].imm = writeLastImm, 77
	p.expect(p.send(append(write, message(2, nil)...)...), reply(rnrNak|5, 1))
	p.postReceive(4*mtu, 0)
	p.expect(p.send(write[1]), reply(ack, 1))
	c := p.expectCompletions(queue.Success)[0]
	equal(t, "the completion", fmt.Sprint(c.Kind, c.Immediate, c.Length), fmt.Sprint(queue.KindReceiveWriteImm, 77, 2*mtu))
	p.expectMemory(0, data)
}

func TestAFloodOfSENDsKeepsPaceWithTheReceivesUntilTheirRegionGoes(t *testing.T) {
	p := newPeer(t)
	flood := func(from uint32) (packets []packet) {
		for psn := from; psn < from+200; psn++ {
			packets = append(packets, message(psn, []byte{byte(psn)})...)
		}
		return packets
	}
	for psn := range uint32(50) {
		p.postReceive(int(psn), 1)
		p.expect(p.send(flood(psn)...), reply(rnrNak|12, psn+1))
		p.expectCompletions(queue.Success)
		p.expectMemory(int(psn), []byte{byte(psn)})
	}
	p.postReceive(50, 1)
	p.must(p.region.Close())
	p.expect(p.send(flood(50)...), reply(nakOperational, 50))
	p.expectCompletions(queue.LocalProtectionError)
	p.expectState(queue.Error)
	p.expectMemory(0, nil)
}

func TestABadRequestEarnsItsNAKAndPlacesNothing(t *testing.T) {
	full := make([]byte, mtu)
	with := func(k packet, change func(*packet)) packet { change(&k); return k }
	write := func(p *peer, offset, length int) packet { return p.write(0, offset, make([]byte, length))[0] }
	keyed := func(p *peer, k packet, access mr.Access) packet { k.rkey = p.register(p.memory, access).Key; return k }
	for name, c := range map[string]struct {
		nak     byte
		request func(p *peer) packet
	}{
		"wrong key":          {nakAccess, func(p *peer) packet { return with(write(p, 0, 1), func(k *packet) { k.rkey++ }) }},
		"before the region":  {nakAccess, func(p *peer) packet { return with(write(p, 0, 2), func(k *packet) { k.addr-- }) }},
		"ends past it":       {nakAccess, func(p *peer) packet { return write(p, len(p.memory)-2*mtu, 2*mtu+1) }},
		"address that wraps": {nakAccess, func(p *peer) packet { return with(write(p, 0, 2), func(k *packet) { k.addr = 1<<64 - 1 }) }},
		"READ past it":       {nakAccess, func(p *peer) packet { return p.read(0, 1, len(p.memory)) }},
		"no write right":     {nakAccess, func(p *peer) packet { return keyed(p, write(p, 0, 1), mr.LocalWrite|mr.RemoteRead) }},
		"no read right":      {nakAccess, func(p *peer) packet { return keyed(p, p.read(0, 0, 1), mr.LocalWrite|mr.RemoteWrite) }},
		"no atomic right":    {nakAccess, func(p *peer) packet { return keyed(p, p.add(0, 0, 1), mr.LocalWrite|mr.RemoteWrite) }},
		"another domain": {nakAccess, func(p *peer) packet {
			p.domain = p.newDomain()
			return keyed(p, write(p, 0, 1), mr.LocalWrite|mr.Remote)
		}},
		"misaligned atomic":      {nakInvalid, func(p *peer) packet { return p.add(0, 4, 1) }},
		"Middle without First":   {nakInvalid, func(*peer) packet { return packet{op: writeMiddle, payload: full} }},
		"short First":            {nakInvalid, func(p *peer) packet { return with(write(p, 0, 2*mtu), func(k *packet) { k.payload = full[4:] }) }},
		"less than RETH says":    {nakInvalid, func(p *peer) packet { return with(write(p, 0, 8), func(k *packet) { k.length++ }) }},
		"more than RETH says":    {nakInvalid, func(p *peer) packet { return with(write(p, 0, 8), func(k *packet) { k.length-- }) }},
		"READ of more than 2^31": {nakInvalid, func(p *peer) packet { return p.read(0, 0, 1<<31+1) }},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t)
			p.expect(p.send(c.request(p)), reply(c.nak, 0))
			p.expectEvent(map[byte]rdma.EventKind{nakAccess: rdma.AccessError, nakInvalid: rdma.RequestError}[c.nak])
			p.expectState(queue.Error)
			p.expect(p.send(write(p, 0, 1)))
			p.expectMemory(0, nil)
		})
	}
}

func TestAnOperationThatTheQPForbidsIsInvalid(t *testing.T) {
	p := newPeer(t, func(s *setup) { s.Access = mr.RemoteWrite })
	p.expect(p.send(p.read(0, 0, 1)), reply(nakInvalid, 0))
}

func TestOneREADPastTheDepthIsInvalid(t *testing.T) {
	p := newPeer(t, func(s *setup) { s.MaxDestRdAtomic = 2 })
	p.expect(p.send(p.read(0, 0, 0), p.read(1, 0, 0), p.read(2, 0, 0)),
		slices.Concat(response(0, nil), response(1, nil), []packet{reply(nakInvalid, 2)})...)
}

func TestAPeersPathMTUIsNamed(t *testing.T) {
	for _, theirs := range []int{256, 2048} {
		p := newPeer(t)
		k := p.write(0, 0, make([]byte, 8*mtu))[0]
		k.payload = make([]byte, theirs)
		p.expect(p.send(k), reply(nakInvalid, 0))
		var mismatch rdma.MTUError
		errors.As(p.expectEvent(rdma.MTUMismatch).Err, &mismatch)
		equal(t, "the path MTU that fits", int(mismatch.Fits), theirs)
	}
}

func TestFramesAreLeftToCollectOnlyWhileAWriteHasMoreToCome(t *testing.T) {
	const packets = 100
	p := newPeer(t, func(u *setup) { u.size = packets * mtu })
	gatherAfter := func(arriving ...packet) time.Duration {
		p.arrive(arriving...)
		p.device.Step(p.now)
		return p.device.Gather()
	}
	data := noise(1, packets*mtu)
	write := p.write(0, 0, data)
	equal(t, "after the first packet", gatherAfter(write[0]), 10*time.Microsecond)
	equal(t, "after an empty step", gatherAfter(), 0)
	equal(t, "after a full batch", gatherAfter(write[1:65]...), 0)
	equal(t, "with two packets to come", gatherAfter(write[65:packets-2]...), 600*time.Nanosecond)
	equal(t, "after the last packet", gatherAfter(write[packets-2:]...), 0)
	p.expectMemory(0, data)

	p.postReceive(0, len(data))
	equal(t, "in a SEND, whose length is unknown", gatherAfter(message(packets, data)[:2]...), 0)
}
