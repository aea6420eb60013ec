package wire_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

var everyCard = flag.Bool("every-card", false, "report on more queue pairs, and on other readings of a card's DCQCN")

const (
	endless = 1 << 20 // messages
	// The card has settling to slow down, and is then measured.
	settling, measuring = 10 * time.Millisecond, 50 * time.Millisecond
)

// eachOverrun runs a test on rings of both sizes, at two path MTUs.
func eachOverrun(t *testing.T, qpCounts []int, test func(*testing.T, overrunSetup)) {
	for _, ring := range []int{8192, 2048} {
		for _, pathMTU := range []int{1024, 4096} {
			for _, qps := range qpCounts {
				t.Run(fmt.Sprintf("ring=%d,mtu=%d,qps=%d", ring, pathMTU, qps), func(t *testing.T) {
					t.Parallel()
					test(t, overrunSetup{dcqcn: &connectX, drainRate: 10e9, ring: ring, mtu: pathMTU, qps: qps, depth: endless, messages: endless})
				})
			}
		}
	}
}

func (o *overrun) measure() outcomeOfOverrun {
	o.runFor(settling)
	outcome := o.runFor(measuring)
	o.peer.t.Logf("%.1f%% of the drain rate, %.2f%% lost, %d CNPs", 100*outcome.share, 100*outcome.loss, o.peer.counters().CNPSent)
	return outcome
}

func (o outcomeOfOverrun) good() bool { return o.share >= 0.9 && o.loss < 0.01 }

func TestCNPsSlowACardToTheDrainRate(t *testing.T) {
	eachOverrun(t, []int{1, 4, 8}, func(t *testing.T, s overrunSetup) {
		o := newOverrun(t, s)
		if outcome := o.measure(); !outcome.good() || outcome.leastShare < 0.5 || o.card.timeouts > 0 {
			t.Errorf("the outcome is %+v, with %d time-outs", outcome, o.card.timeouts)
		}
		equal(t, "overrun_cnp_sent", o.peer.counts()["overrun_cnp_sent"], o.peer.counters().CNPSent)
	})
}

func TestWithoutCNPsACardLosesMostOfItsPackets(t *testing.T) {
	eachOverrun(t, []int{1}, func(t *testing.T, s overrunSetup) {
		s.hideBacklog = true
		if outcome := newOverrun(t, s).measure(); outcome.share > 0.5 || outcome.loss < 0.5 {
			t.Errorf("the outcome is %+v", outcome)
		}
	})
}

func TestACardStaysSlowedAcrossOverrunsAndAStall(t *testing.T) {
	o := newOverrun(t, overrunSetup{dcqcn: &connectX, drainRate: 10e9, ring: 2048, mtu: 4096, qps: 2, depth: cardDepth, messages: endless})
	o.runFor(settling)
	for stretch := range 6 {
		if stretch == 3 {
			o.host.busyUntil += 2 * time.Millisecond // the engine loses its core
		}
		if outcome := o.runFor(measuring); !outcome.good() {
			t.Errorf("the outcome of stretch %d is %+v", stretch, outcome)
		}
	}
}

func TestACardWithoutDCQCNCompletesWithoutATimeOut(t *testing.T) {
	eachOverrun(t, []int{1, 4}, func(t *testing.T, s overrunSetup) {
		s.dcqcn, s.depth, s.messages = nil, cardDepth, 3*cardDepth/2
		o := newOverrun(t, s)
		outcome := o.runFor(time.Minute)
		t.Logf("%.1f%% of the drain rate, %.2f%% lost", 100*outcome.share, 100*outcome.loss)
		equal(t, "done, failed and the time-outs", fmt.Sprint(o.card.done(), o.card.failed, o.card.timeouts), "true false 0")
		for _, checked := range o.checked {
			equal(t, "the messages compared", checked, s.messages)
		}
	})
}

func TestACardThatNeverSlowsGetsFewCNPsAndItsNAK(t *testing.T) {
	o := newOverrun(t, overrunSetup{drainRate: 10e9, ring: 2048, mtu: 4096, qps: 1, depth: endless, messages: endless})
	o.runFor(cardAckTimeout - 20*time.Millisecond)
	if c := o.peer.counters(); c.CNPSent == 0 || c.CNPSent > c.RxPackets/10 {
		t.Errorf("%d packets earned %d CNPs", c.RxPackets, c.CNPSent)
	}
	if q := o.card.qps[0]; q.next == q.highest {
		t.Error("the card has not gone back")
	}
}

// TestEveryCard measures what docs/congestion.md reports beyond the promise of the tests above.
func TestEveryCard(t *testing.T) {
	if !*everyCard {
		t.Skip("a report; ask for it with -every-card")
	}
	for name, settings := range map[string]*cardSettings{"ConnectX": &connectX, "bytes": &connectXInBytes, "paper": &dcqcnPaper} {
		t.Run(name, func(t *testing.T) {
			eachOverrun(t, []int{1, 4, 8, 16, 32}, func(t *testing.T, s overrunSetup) {
				s.dcqcn = settings
				o := newOverrun(t, s)
				o.measure()
				equal(t, "whether the card failed", o.card.failed, false)
			})
		})
	}
}

// flood has the ring hold copies of a packet, lets the engine take one batch every 10 µs, and returns its CNPs.
func (p *peer) flood(count int, k packet) (cnps []packet) {
	for range count {
		p.arrive(k)
		k.psn++
	}
	for ; len(p.link.arriving) > 0; p.now = p.now.Add(10 * time.Microsecond) {
		p.device.Step(p.now)
	}
	for _, frame := range p.link.sent {
		sent, err := parse(frame, p.pathMTU())
		p.must(err)
		if sent.op == cnp {
			equal(p.t, "where a CNP goes", fmt.Sprint(sent.to, sent.qpn), fmt.Sprint(p.setup.Address.Destination, peerQPN))
			cnps = append(cnps, sent)
		}
	}
	return cnps
}

func TestWhoseBacklogEarnsCNPs(t *testing.T) {
	const high = ringFrames * 3 / 4
	capable := envelope{tos: ect0}
	datagram := packet{op: ud | sendOnly, qkey: qkey, source: peerQPN, envelope: capable}
	foreignKey, stranger := datagram, packet{op: writeOnly, envelope: capable}
	foreignKey.qkey, stranger.from = qkey+1, peerIPv4.Next()
	for name, c := range map[string]struct {
		setup  func(*setup)
		count  int
		packet packet
		want   bool
	}{
		"RC":              {nil, high, packet{op: writeOnly, envelope: capable}, true},
		"IPv6":            {overIPv6, high, packet{op: writeOnly, envelope: capable}, true},
		"UC":              {overUC, high, packet{op: uc | writeOnly, envelope: capable}, true},
		"UD":              {overUD, high, datagram, true},
		"after a gap":     {nil, high, packet{op: writeOnly, psn: 5, envelope: capable}, true},
		"half the ring":   {nil, ringFrames / 2, packet{op: writeOnly, envelope: capable}, false},
		"not ECN-capable": {nil, high, packet{op: writeOnly}, false},
		"nor in IPv6":     {overIPv6, high, packet{op: writeOnly}, false},
		"ACKs":            {nil, high, packet{op: acknowledge, envelope: capable}, false},
		"another host":    {nil, high, stranger, false},
		"another Q_Key":   {overUD, high, foreignKey, false},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t, func(s *setup) {
				if c.setup != nil {
					c.setup(s)
				}
			})
			cnps := p.flood(c.count, c.packet)
			equal(t, "whether CNPs were sent", len(cnps) > 0, c.want)
			equal(t, "overrun_cnp_sent", p.counters().OverrunCNPSent, uint64(len(cnps)))
		})
	}
}

func TestAQueuePairMayCloseDuringAnOverrun(t *testing.T) {
	p := newPeer(t)
	other := p.another(rdma.QPConfig{}, p.setup.Attributes)
	for psn := range uint32(ringFrames * 3 / 8) {
		k := packet{op: writeOnly, psn: psn, envelope: envelope{tos: ect0}}
		p.arrive(k, to(other, []packet{k})[0])
	}
	p.now = p.now.Add(time.Millisecond)
	p.device.Step(p.now)
	before := p.counters().OverrunCNPSent
	equal(t, "the CNPs of a round", before, 2)
	p.must(other.Close())
	p.now = p.now.Add(time.Millisecond)
	for range 4 { // a round waits for as many frames as there are senders
		p.device.Step(p.now)
	}
	equal(t, "those of the next", p.counters().OverrunCNPSent-before, 1)
}

// The receiver here is far slower than the sender, so all that the windows allow waits in a small ring.
func TestAnotherRocedEarnsNoCNPs(t *testing.T) {
	const size, qps = 1 << 20, 4
	receiver := newPeer(t, func(s *setup) { s.size, s.unconnected = size, true })
	sender := newPeer(t, func(s *setup) {
		s.size, s.unconnected, s.Address.Source, s.Address.Destination = size, true, peerIPv4, deviceIPv4
	})
	receiver.link.capacity = 2048
	copy(sender.memory, noise(7, size))
	for i := range bth.QPN(qps) {
		ours, theirs := sender.setup.Attributes, receiver.setup.Attributes
		ours.RemoteQPN, theirs.RemoteQPN = 0x100+i, 0x100+i
		receiver.another(rdma.QPConfig{Number: 0x100 + i}, theirs)
		q := sender.another(rdma.QPConfig{Number: 0x100 + i}, ours)
		for range 8 {
			write := queue.Send{Op: queue.OpWrite, RemoteAddr: base, RKey: receiver.region.Key}
			sender.must(q.PostSend(&write, sender.region.Segment(0, size)))
		}
	}
	deepest := 0
	for range 8 * qps * size / mtu / 32 {
		sender.now = sender.now.Add(10 * time.Microsecond)
		for range 4 {
			sender.device.Step(sender.now)
		}
		sender.link.handTo(receiver.link)
		deepest = max(deepest, len(receiver.link.arriving))
		receiver.device.Step(sender.now)
		receiver.link.handTo(sender.link)
	}
	receiver.expectMemory(0, sender.memory)
	if deepest < 900 {
		t.Errorf("the backlog reached only %d", deepest)
	}
	equal(t, "the CNPs", receiver.counters().CNPSent, 0)
}
