package wire_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

func TestEachKindOfBadPacketHasItsOwnCounter(t *testing.T) {
	other := netip.MustParseAddr("192.0.2.77")
	inIP := func(at int, value byte) func([]byte) {
		return func(frame []byte) {
			frame[14+at], frame[24], frame[25] = value, 0, 0
			be.PutUint16(frame[24:], ipChecksum(frame[14:]))
		}
	}
	for _, c := range []struct {
		counter string
		packet  func(*packet)
		frame   func([]byte)
	}{
		{counter: "unknown_qp", packet: func(k *packet) { k.qpn = 0x99 }},
		{counter: "wrong_pkey", packet: func(k *packet) { k.pkey = 0x8001 }},
		{counter: "bad_transport_version", packet: func(k *packet) { k.version = 1 }},
		{counter: "unknown_opcode", packet: func(k *packet) { k.op = 0x15 }},
		{counter: "wrong_transport", packet: func(k *packet) { k.op |= uc }},
		{counter: "wrong_peer", packet: func(k *packet) { k.from = other }},
		{counter: "wrong_peer", packet: func(k *packet) { k.to = netip.MustParseAddr("192.0.2.9") }},
		{counter: "foreign_address", packet: func(k *packet) { k.to = other }},
		{counter: "stale_response", packet: func(k *packet) { *k = reply(ack, 0) }},
		{counter: "icrc_errors", frame: func(f []byte) { f[len(f)-8] ^= 1 }},
		{counter: "bad_ip_header", frame: func(f []byte) { f[24] ^= 1 }},
		{counter: "bad_ip_header", frame: inIP(0, 0x46)},
		{counter: "ip_fragment", frame: inIP(6, 0x20)},
		{counter: "not_roce", frame: inIP(9, 6)},
		{counter: "bad_udp_length", frame: func(f []byte) { f[39]++ }},
	} {
		p := newPeer(t)
		k := p.write(0, 0, []byte{1})[0]
		if c.packet != nil {
			c.packet(&k)
		}
		frame := p.address(k).frame()
		if c.frame != nil {
			c.frame(frame)
		}
		p.expect(p.sendFrame(link.Frame{Data: frame}))
		p.expectOnlyCount(c.counter)
		p.expectMemory(0, nil)
		p.expect(p.send(p.write(0, 0, nil)...), reply(ack, 0))
	}
}

func TestTheUDPLengthEndsAPacketInAPaddedFrame(t *testing.T) {
	p := newPeer(t)
	p.expect(p.sendFrame(link.Frame{Data: append(p.address(p.write(0, 0, []byte{1})[0]).frame(), 9, 9, 9)}), reply(ack, 0))
	p.expectMemory(0, []byte{1})
}

func TestTTLAndDSCPAreTheQPsInBothFamilies(t *testing.T) {
	for _, family := range []func(*setup){func(*setup) {}, overIPv6} {
		p := newPeer(t, family, func(s *setup) { s.Address.Marks = rdma.Marks{TrafficClass: 26 << 2, HopLimit: 9} })
		for _, k := range append(p.post(queue.Send{Op: queue.OpSend}, 0, 1), p.send(p.write(0, 0, nil)...)[0]) {
			equal(t, "TOS and TTL", fmt.Sprint(k.tos, k.ttl), "106 9")
		}
	}
}

func TestRepliesCarryThePeersVLANTag(t *testing.T) {
	for _, stripped := range []bool{false, true} {
		p := newPeer(t)
		k := p.address(p.write(0, 0, nil)[0])
		k.tagged, k.tag = !stripped, 100
		frame := link.Frame{Data: k.frame()}
		if stripped {
			frame.Tag = 100
		}
		answer := p.sendFrame(frame)[0]
		equal(t, "the tag", fmt.Sprint(answer.tagged, answer.tag), "true 100")
	}
}

func TestAMarkedPacketEarnsACNPAtABoundedRate(t *testing.T) {
	p := newPeer(t)
	marked := func(psn uint32) packet {
		k := p.write(psn, 0, nil)[0]
		k.tos, k.ask = 3, false
		return k
	}
	notification := packet{op: cnp, payload: make([]byte, 16)}
	sent := p.send(marked(0), marked(1))
	p.expect(sent, notification)
	equal(t, "BECN, MigReq and TOS", fmt.Sprint(sent[0].becn, sent[0].migReq, sent[0].tos), fmt.Sprint(true, false, 0xC2))
	p.wait(49 * time.Microsecond)
	p.expect(p.send(marked(2)))
	p.wait(time.Microsecond)
	p.expect(p.send(marked(3)), notification)
}

// rate returns the bits a second that a UC queue pair with a full queue sends over a time.
func (p *peer) rate(d time.Duration) float64 {
	before := p.counters().TxPackets
	p.wait(d)
	return float64(p.counters().TxPackets-before) * (mtu + 58) * 8 / d.Seconds()
}

func TestACNPHalvesTheRateWhichThenRecoversToTheFixedLimit(t *testing.T) {
	const limit = 400e6
	p := newPeer(t, overUC, func(s *setup) { s.size = 1 << 20 })
	p.must(p.qp.SetRateLimit(limit))
	for range 10 {
		p.enqueue(queue.Send{Op: queue.OpSend}, 0, len(p.memory))
	}
	p.settle()
	within := func(what string, rate, least, most float64) {
		t.Helper()
		if rate < least*limit || rate > most*limit {
			t.Errorf("%s: %.3g bit/s, want %v to %v of %.3g", what, rate, least, most, limit)
		}
	}
	within("at the limit", p.rate(20*time.Millisecond), 0.98, 1.02)
	p.send(packet{op: cnp, becn: true, payload: make([]byte, 16)})
	within("after a CNP", p.rate(2*time.Millisecond), 0.4, 0.6)
	p.wait(50 * time.Millisecond)
	within("later", p.rate(20*time.Millisecond), 0.98, 1.02)
}
