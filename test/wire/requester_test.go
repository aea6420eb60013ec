package wire_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/recovery"
)

const ackTimeout = 4096 * time.Nanosecond << 14

var awkwardLengths = []int{0, 1, 2, 3, mtu - 1, mtu, mtu + 1, 4*mtu + 1}

func TestRequestsOfAwkwardLengthsAreCutAndPadded(t *testing.T) {
	for _, length := range awkwardLengths {
		p := newPeer(t, func(s *setup) { s.SendPSN = 0xFFFFFE })
		data, next := noise(1, length), uint32(0xFFFFFE)
		for _, op := range []queue.Op{queue.OpWrite, queue.OpSend} {
			want := message(next, p.memory[5:][:length])
			if op == queue.OpWrite {
				want = p.write(next, 0, p.memory[5:][:length])
			}
			p.expect(p.post(queue.Send{Op: op}, 5, length), want...)
			next = (next + uint32(len(want))) & psnMask
			p.send(reply(ack, next-1))
		}
		p.expect(p.post(queue.Send{Op: queue.OpRead}, 5, length), packet{op: readRequest, psn: next})
		p.expect(p.send(response(next, data)...))
		p.expectCompletions(queue.Success, queue.Success, queue.Success)
		p.expectMemory(5, data)
	}
}

func TestAnACKPastALostREADResponseAsksAgain(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*setup)) {
		p, data := newPeer(t, mode), noise(1, 100)
		for _, op := range []queue.Op{queue.OpWrite, queue.OpRead, queue.OpWrite} {
			p.enqueue(queue.Send{Op: op}, int(op)*100, 100)
		}
		sent := p.settle()
		p.expect(p.judged(p.send(reply(ack, 2))), sent[1:]...)
		p.expectCompletions(queue.Success)
		p.send(response(1, data)[0], reply(ack, 2))
		p.expectCompletions(queue.Success, queue.Success)
		p.expectMemory(int(queue.OpRead)*100, data)
	})
}

func TestEachRetryOfAREADAsksForTheRemainder(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*setup)) {
		p, data := newPeer(t, mode), noise(1, 6*mtu)
		whole := response(0, data)
		p.post(queue.Send{Op: queue.OpRead, RemoteAddr: 0x7000}, 0, len(data))
		for _, c := range []struct{ from, lost int }{{0, 1}, {1, 3}} {
			again := p.judged(p.send(slices.Concat(whole[c.from:c.lost], whole[c.lost+1:])...))
			p.expect(again, packet{op: readRequest, psn: uint32(c.lost)})
			equal(t, "the range", fmt.Sprint(again[0].addr, again[0].length), fmt.Sprint(0x7000+c.lost*mtu, (6-c.lost)*mtu))
		}
		p.send(whole[3:]...)
		p.expectCompletions(queue.Success)
		p.expectMemory(0, data)
	})
}

func TestAnRNRWaitOutlastsTheACKTimeoutAndUsesNoRetry(t *testing.T) {
	p := newPeer(t, func(s *setup) { s.Timeout, s.Retry = 10, 0 })
	sent := p.post(queue.Send{Op: queue.OpSend}, 0, 2*mtu)
	p.expect(p.send(reply(rnrNak, 0), reply(nakSequence, 0))) // as Soft-RoCE does
	p.expect(p.wait(655360*time.Microsecond - 1))
	p.expect(p.wait(1), sent...)
	p.send(reply(ack, 1))
	p.expectCompletions(queue.Success)
}

func TestRNRRetries(t *testing.T) {
	for _, c := range []struct {
		retries uint8
		naks    int
		want    queue.Status
	}{{7, 100, queue.Success}, {2, 2, queue.Success}, {2, 3, queue.RNRRetryExceeded}, {0, 1, queue.RNRRetryExceeded}} {
		p := newPeer(t, func(s *setup) { s.RNRRetry = c.retries })
		sent := p.post(queue.Send{Op: queue.OpSend}, 0, 1)
		for i := range c.naks {
			p.expect(sent, message(0, p.memory[:1])...)
			p.expectCompletions()
			p.send(reply(rnrNak|1, 0))
			sent = p.wait(10 * time.Microsecond)
			equal(t, "whether it goes again", len(sent) == 1, i < c.naks-1 || c.want == queue.Success)
		}
		p.send(reply(ack, 0))
		p.expectCompletions(c.want)
	}
}

func TestASilentPeerGetsOneWindowAndItsRetries(t *testing.T) {
	for _, retries := range []uint8{0, 3, 7} {
		p := newPeer(t, func(s *setup) { s.Retry, s.size = retries, 1000*mtu })
		sent := p.post(queue.Send{Op: queue.OpWrite}, 0, 1000*mtu)
		p.post(queue.Send{Op: queue.OpWrite}, 0, 1)
		sent = append(sent, p.wait(ackTimeout*time.Duration(retries+1)-1)...)
		p.expectCompletions()
		p.expect(p.wait(time.Hour))
		p.expectCompletions(queue.RetryExceeded, queue.Flushed)
		equal(t, "a packet past the window", slices.ContainsFunc(sent, func(k packet) bool { return k.psn >= recovery.InitialWindow }), false)
		equal(t, "the tries", len(slices.DeleteFunc(sent, func(k packet) bool { return k.psn != 0 })), int(retries)+1)
	}
}

func TestATimeoutOfZeroWaitsForEver(t *testing.T) {
	p := newPeer(t, func(s *setup) { s.Timeout = 0 })
	p.post(queue.Send{Op: queue.OpSend}, 0, 1)
	p.expect(p.wait(1000 * time.Hour))
	p.send(reply(ack, 0))
	p.expectCompletions(queue.Success)
}

func TestASequenceNAKGoesBackToItsPacket(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*setup)) {
		p := newPeer(t, mode)
		p.enqueue(queue.Send{Op: queue.OpSend}, 0, 1)
		sent := p.post(queue.Send{Op: queue.OpWrite}, 0, 5*mtu)
		p.expect(p.send(reply(nakSequence, 3)), sent[3:]...)
		p.expectCompletions(queue.Success)
	})
}

func TestALostTailIsProbedLongBeforeTheTimeout(t *testing.T) {
	p := newPeer(t, func(s *setup) { s.Retry = 0 })
	sent := p.post(queue.Send{Op: queue.OpWrite}, 0, 2*mtu)
	p.send(reply(ack, 0))
	p.expect(p.wait(2 * time.Millisecond)[:1], sent[1])
	p.send(reply(ack, 1))
	p.expectCompletions(queue.Success)
}

func TestProbesStopOnceALongerRoundTripIsMeasured(t *testing.T) {
	p := newPeer(t)
	var probes int
	for psn := range uint32(20) {
		p.post(queue.Send{Op: queue.OpWrite}, 0, 1)
		if psn > 0 { // the first answer comes at once
			probes = len(p.wait(10 * time.Millisecond))
		}
		p.send(reply(ack, psn))
		p.expectCompletions(queue.Success)
	}
	equal(t, "the probes for the last request", probes, 0)
}

func TestFatalNAKsFailTheirRequestAndFlushTheRest(t *testing.T) {
	for syndrome, want := range map[byte]queue.Status{
		nakInvalid: queue.RemoteInvalidRequest, nakAccess: queue.RemoteAccessError, nakOperational: queue.RemoteOperationError, 0x64: queue.BadResponse,
	} {
		p := newPeer(t)
		p.postReceive(0, 1)
		p.enqueue(queue.Send{Op: queue.OpSend}, 0, 1)
		p.must(p.qp.PostSend(&queue.Send{Op: queue.OpWrite}, p.region.Segment(0, 2*mtu))) // unsignalled
		p.post(queue.Send{Op: queue.OpSend}, 0, 1)
		p.expect(p.send(reply(syndrome, 2)))
		p.expectCompletions(queue.Success, want, queue.Flushed, queue.Flushed)
		p.expectState(queue.Error)
	}
}

func TestAResponseOfTheWrongKindOrLengthFails(t *testing.T) {
	for _, wrong := range []packet{{op: atomicAck}, {op: readOnly, payload: make([]byte, 7)}, {op: readFirst, payload: make([]byte, mtu)}} {
		p := newPeer(t)
		p.post(queue.Send{Op: queue.OpRead}, 0, 8)
		p.send(wrong)
		p.expectCompletions(queue.BadResponse)
		p.expectMemory(0, nil)
	}
}

func TestAFenceWaitsForEarlierREADs(t *testing.T) {
	p, data := newPeer(t), noise(1, 8)
	p.enqueue(queue.Send{Op: queue.OpRead}, 0, 8)
	p.expect(p.post(queue.Send{Op: queue.OpSend, Flags: queue.Fence}, 0, 8), packet{op: readRequest})
	p.expect(p.send(response(0, data)...), message(1, data)...)
}

func TestOnlyTheLastPacketOfASENDOrImmediateIsSolicited(t *testing.T) {
	for op, want := range map[queue.Op]bool{queue.OpSend: true, queue.OpSendInvalidate: true, queue.OpWriteImm: true, queue.OpWrite: false} {
		sent := newPeer(t).post(queue.Send{Op: op, Flags: queue.Solicited}, 0, 2*mtu)
		equal(t, "the bits", [2]bool{sent[0].solicited, sent[1].solicited}, [2]bool{false, want})
	}
}

func TestALocalFaultSendsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		op      queue.Op
		segment func(p *peer) queue.Segment
		want    queue.Status
	}{
		"unknown key":     {queue.OpSend, func(*peer) queue.Segment { return queue.Segment{Addr: base, Length: 1} }, queue.LocalProtectionError},
		"past the region": {queue.OpWrite, func(p *peer) queue.Segment { return p.region.Segment(1, len(p.memory)) }, queue.LocalProtectionError},
		"read-only":       {queue.OpRead, func(p *peer) queue.Segment { return p.register(p.memory, mr.LocalRead).Segment(0, 1) }, queue.LocalProtectionError},
		"past 2 GiB":      {queue.OpWrite, func(p *peer) queue.Segment { return p.region.Segment(0, 1<<31+1) }, queue.LocalLengthError},
		"short atomic":    {queue.OpFetchAdd, func(p *peer) queue.Segment { return p.region.Segment(0, 4) }, queue.LocalLengthError},
		"no operation":    {99, func(p *peer) queue.Segment { return p.region.Segment(0, 1) }, queue.LocalOperationError},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t)
			p.must(p.qp.PostSend(&queue.Send{Op: c.op}, c.segment(p)))
			p.expect(p.settle())
			p.expectCompletions(c.want)
		})
	}
}
