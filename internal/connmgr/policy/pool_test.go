package policy

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
)

// poolBench is a pool and the QPs that it acts on. A start stays busy until the test ends it.
type poolBench struct {
	pool    *Pool
	rules   Rules
	now     clock.Instant
	peers   map[bth.QPN]Peer
	idle    map[bth.QPN]clock.Instant
	started []bth.QPN
	expired []bth.QPN
}

func newPoolBench(allow ...string) *poolBench {
	b := &poolBench{peers: map[bth.QPN]Peer{}, idle: map[bth.QPN]clock.Instant{}}
	for _, prefix := range allow {
		b.rules.Allow = append(b.rules.Allow, netip.MustParsePrefix(prefix))
	}
	b.pool = NewPool(DefaultPoolSize, b)
	return b
}

func (b *poolBench) Open(qpn bth.QPN, peer Peer) bool {
	b.peers[qpn], b.idle[qpn] = peer, b.now
	return true
}

func (b *poolBench) Start(qpn bth.QPN, _ netip.Addr, _ datagram.Messages) bool {
	b.started, b.idle[qpn] = append(b.started, qpn), clock.Never
	return true
}

func (b *poolBench) IdleSince(qpn bth.QPN) clock.Instant { return b.idle[qpn] }

func (b *poolBench) Close(qpn bth.QPN, expired bool) {
	delete(b.peers, qpn)
	if expired {
		b.expired = append(b.expired, qpn)
	}
}

func (b *poolBench) send(from netip.Addr, d datagram.Datagram64) (Answer, Refusal) {
	return b.pool.Admit(b.now, b.rules, port, Arrival{From: from, To: us, Payload: d.Append(nil)}, 40000)
}

func opening(locIP netip.Addr) datagram.Datagram64 {
	return datagram.Datagram64{QPValid: true, Request: datagram.RequestOpen, Local: datagram.Endpoint{IP: locIP.As4()}, ListenPort: 17186}
}

func startOf(qpn bth.QPN) datagram.Datagram64 {
	return datagram.Datagram64{TransferValid: true, Start: true, Remote: datagram.Endpoint{QPN: qpn}}
}

func TestThePoolGivesTheVerilogsReplies(t *testing.T) {
	const ack, failure = 0x33, 0xF3 // byte 0 of a reply to an open
	fpga, sender := ip("192.0.2.10"), ip("192.0.2.11")
	board := route.Port{Addresses: []netip.Prefix{netip.PrefixFrom(fpga, 24)}}
	var b *poolBench
	sequence, wedged, compared := "", false, 0
	for i, v := range testenv.Vectors64(t) {
		if v.Seq != sequence {
			sequence, wedged, b = v.Seq, false, newPoolBench("0.0.0.0/0")
		}
		if wedged = wedged || v.Case == "rts-out-of-range"; wedged || v.DestPort != datagram.Port {
			continue
		}
		answer, _ := b.pool.Admit(0, b.rules, board, Arrival{From: sender, To: v.DestIP, Payload: v.Payload}, 40000)
		for _, q := range v.QPs {
			peer, open := b.peers[bth.QPN(q.QPN)]
			if open != (q.State != "reset") || q.State == "rts" && [3]uint32{uint32(peer.QPN), uint32(peer.PSN), peer.RKey} != [3]uint32{q.PeerQPN, q.PSN, q.RKey} {
				t.Fatalf("line %d: QP %d is %+v, want %+v", i+1, q.QPN, peer, q)
			}
		}
		if answer.To.IsValid() != (len(v.Replies) == 1) {
			t.Fatalf("line %d: the answer is %+v", i+1, answer)
		}
		for _, r := range v.Replies {
			compared++
			got, want, to := answer.Datagram.Append(nil), []byte(r.Payload), netip.AddrPortFrom(r.DestIP, r.DestPort)
			if want[0] == failure { // an RTS has spoilt the FPGA's opens
				want[0] = ack
			}
			if r.DestIP.IsUnspecified() || r.DestIP == fpga {
				to = netip.AddrPortFrom(sender, r.DestPort)
			}
			if code := datagram.Reply(want[0] >> 5); code == datagram.ReplyNoQP || code == datagram.ReplyNAK { // the rest is stale
				got, want, to = []byte{got[0] >> 4}, []byte{want[0] >> 4}, answer.To
			}
			if !bytes.Equal(got, want) || answer.To != to {
				t.Errorf("line %d: %x to %v, want %x to %v", i+1, got, answer.To, want, to)
			}
		}
	}
	if compared < 200 {
		t.Errorf("only %d replies were compared", compared)
	}
}

func TestAnIdleQPGivesWayAfterItsLeaseAndExpiresLater(t *testing.T) {
	b := newPoolBench()
	for range DefaultPoolSize {
		b.send(host(1), opening(host(1)))
		b.now++
	}
	b.send(host(1), startOf(256))
	if a, refusal := b.send(host(2), opening(host(2))); refusal != NoFreeQP || a.Datagram.Reply != datagram.ReplyNoQP || a.To.Addr() != host(2) {
		t.Fatalf("a full pool answers %+v, %s", a, refusal)
	}
	b.now = b.now.Add(Lease)
	b.pool.Expire(b.now)
	if a, _ := b.send(host(2), opening(host(2))); a.Datagram.Local.QPN != 257 || len(b.expired) != 1 {
		t.Fatalf("after the lease it answers %+v, and %v expired", a, b.expired)
	}
	b.pool.Expire(b.now.Add(Expiry))
	if want := []bth.QPN{257, 258, 259, 257}; !slices.Equal(b.expired, want) || b.pool.Open() != 1 {
		t.Errorf("%v expired, want %v: all but the busy one", b.expired, want)
	}
}

func TestAReplyIsNotAnswered(t *testing.T) {
	b := newPoolBench()
	d := opening(host(1))
	d.AckValid, d.Reply = true, datagram.ReplyACK
	if a, refusal := b.pool.Admit(0, b.rules, port, Arrival{From: host(1), To: us, Payload: d.Append(nil)}, datagram.ReplyPort); refusal != StrayReply || a.To.IsValid() {
		t.Errorf("the answer is %+v, %s", a, refusal)
	}
}

// checkPool holds that replies and data go only to the asker or within Allow, and that no number is lost.
func checkPool(t *rapid.T) {
	b := newPoolBench(rapid.SampledFrom([][]string{nil, {"10.0.1.0/31", "10.0.255.0/24"}}).Draw(t, "allow")...)
	addresses := rapid.SampledFrom([]netip.Addr{host(0), host(1), host(2), us, ip("0.0.0.0"), ip("10.0.255.255"), ip("224.0.0.1"), ip("192.0.2.9")})
	for range 50 {
		from, d := addresses.Draw(t, "from"), opening(addresses.Draw(t, "loc_ip"))
		d.Request = rapid.SampledFrom([]datagram.Request{0, 1, 1, 1, 2, 3, 4, 4, 7}).Draw(t, "request")
		d.Remote.QPN = bth.QPN(rapid.IntRange(255, 260).Draw(t, "rem_qpn"))
		d.TransferValid, d.Start = true, rapid.Bool().Draw(t, "start")
		b.now, b.started = b.now.Add(time.Duration(rapid.IntRange(0, 20).Draw(t, "seconds"))*time.Second), nil
		var reached []netip.Addr
		if answer, _ := b.send(from, d); answer.To.IsValid() {
			reached = append(reached, answer.To.Addr())
		}
		for _, qpn := range b.started {
			reached = append(reached, b.peers[qpn].Destination)
		}
		for _, to := range reached {
			if !b.rules.Admits(port, from, us) || !isHost(port, to) || to != from && !within(b.rules.Allow, to) {
				t.Fatalf("%v from %v reached %v", d, from, to)
			}
		}
		if len(b.peers) != b.pool.Open() || len(b.peers)+len(b.pool.free) != DefaultPoolSize {
			t.Fatalf("open: %v; free: %v", b.peers, b.pool.free)
		}
	}
}

func TestThePoolIsNoReflector(t *testing.T) { rapid.Check(t, checkPool) }

func FuzzPool(f *testing.F) { f.Fuzz(rapid.MakeFuzz(checkPool)) }
