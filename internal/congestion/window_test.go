package congestion

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
)

func addScripts(f *testing.F) {
	for seed := range byte(100) {
		script := make([]byte, 3000)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(script)
		f.Add(script)
	}
}

// pause spreads a byte from nanoseconds to seconds.
func pause(amount byte) time.Duration { return time.Duration(amount%8) << (amount / 9) }

type sender struct {
	Flow
	share         *Share
	unacked, next uint64
}

func (s *sender) send(now clock.Instant, packets int) {
	s.Sent(now, s.next, s.next+uint64(packets), Fresh, s.share)
	s.next += uint64(packets)
}

func (s *sender) ack(now clock.Instant, packets uint64, byNak bool) {
	s.unacked += packets
	s.Acked(now, int(packets), s.unacked, byNak)
}

// path is a window that two clients share, with two queue pairs each.
type path struct {
	Window
	cutCount uint64
	shares   [2]Share
	senders  [4]sender
	now      clock.Instant
}

func newPath(lossless bool) *path {
	p := &path{now: clock.Instant(time.Second)}
	p.Window = NewWindow(lossless, &p.cutCount)
	for i := range p.senders {
		p.senders[i].share = &p.shares[i%2]
		p.senders[i].Join(&p.Window)
	}
	return p
}

// FuzzWindow plays any events, each three bytes. In the end everything is acknowledged.
func FuzzWindow(f *testing.F) {
	addScripts(f)
	f.Fuzz(func(t *testing.T, script []byte) {
		p := newPath(len(script) > 0 && script[0]%8 == 0)
		for ; len(script) >= 3; script = script[3:] {
			p.play(&p.senders[script[0]%4], script[1], script[2])
			p.check(t)
		}
		for i := range p.senders {
			s := &p.senders[i]
			if s.ack(p.now, s.next-s.unacked, false); s.bursts.count > 0 || s.repeats != 0 {
				t.Fatalf("a flow is left with %d bursts and %d repeats", s.bursts.count, s.repeats)
			}
		}
		if p.InFlight() != 0 || p.ledger.entries.count != 0 || !p.shares[0].Idle() || !p.shares[1].Idle() {
			t.Fatalf("%d packets and %d entries are left; the shares are %v", p.InFlight(), p.ledger.entries.count, p.shares)
		}
		if p.Grant(p.now.Add(time.Hour)) == 0 {
			t.Fatal("an empty path stays shut")
		}
	})
}

func (p *path) play(s *sender, event, amount byte) {
	outstanding := s.next - s.unacked
	some := 1 + uint64(amount)%max(outstanding, 1)
	switch event %= 16; {
	case event < 3:
		p.now = p.now.Add(pause(amount))
	case event < 7, outstanding == 0:
		if granted := p.Grant(p.now); granted > 0 {
			s.send(p.now, min(granted, 1+int(amount)))
		} else if p.MayOverdraw(s.share) {
			s.send(p.now, Overdraft)
		}
	case event < 10:
		s.ack(p.now, some, event == 7)
	case event == 10:
		s.Arrived(p.now, s.unacked+some-1, s.unacked+some)
	case event == 11:
		s.Sent(p.now, s.unacked, s.unacked+some, []Kind{Repair, Guess}[amount%2], s.share)
	case event == 12:
		s.Lost(p.now, s.unacked, Loss{Packets: int(some), InARun: amount%8 == 0, Hidden: int(amount % 3)})
		s.Stalled()
	case event == 13:
		s.Sent(p.now, s.next, s.next+1+uint64(amount)*8, Fresh, s.share) // a READ that is not split
		s.next += 1 + uint64(amount)*8
	case event == 14:
		s.Gone()
	default:
		s.Clear()
	}
}

func (p *path) check(t *testing.T) {
	granted := p.Grant(p.now)
	if granted < 0 || granted > MaxTurn || granted == 0 && p.ReadyAt(p.now) <= p.now {
		t.Fatalf("it grants %d, and is ready in %v", granted, p.ReadyAt(p.now).Sub(p.now))
	}
	if p.Size() < 1 || p.Size() > largestWindow || p.Span() < 1 || p.Piece(p.now, 1) < 1 || p.lossless && p.cutCount > 0 {
		t.Fatalf("size %d, span %d, piece %d, %d cuts", p.Size(), p.Span(), p.Piece(p.now, 1), p.cutCount)
	}
	total, byShare := 0, map[*Share]int{}
	for i := range p.ledger.entries.count {
		e := p.ledger.entries.at(i)
		if e.packets < 0 || i == 0 && e.packets == 0 {
			t.Fatalf("entry %d has %d packets", i, e.packets)
		}
		total += int(e.packets)
		byShare[e.share] += int(e.packets)
	}
	if total != p.InFlight() || byShare[&p.shares[0]] != p.shares[0].inFlight || byShare[&p.shares[1]] != p.shares[1].inFlight {
		t.Fatalf("the entries have %d packets, the window %d and the shares %v", total, p.InFlight(), p.shares)
	}
}

func TestADeadFlowCostsNeitherMemoryNorWindow(t *testing.T) {
	p := newPath(false)
	p.senders[0].send(p.now, p.Size())
	living := &p.senders[1]
	for range 50_000 {
		for p.Grant(p.now) == 0 {
			p.now = p.ReadyAt(p.now)
		}
		living.send(p.now, 1)
		p.now = p.now.Add(20 * time.Microsecond)
		living.ack(p.now, 1, false)
	}
	if p.InFlight() > 0 || p.cutCount > 0 || len(p.ledger.entries.ring) > 1024 || len(living.bursts.ring) > 4 {
		t.Errorf("%d in flight, %d cuts, room for %d entries and %d bursts", p.InFlight(), p.cutCount, len(p.ledger.entries.ring), len(living.bursts.ring))
	}
}

func TestOneFlightsLossesCutTheWindowOnce(t *testing.T) {
	p := newPath(false)
	before := p.Size()
	for i := range p.senders {
		p.senders[i].send(p.now, before/len(p.senders))
	}
	p.now = p.now.Add(time.Millisecond)
	for i := range p.senders {
		p.senders[i].Lost(p.now, 0, Loss{Packets: before / len(p.senders), InARun: true})
	}
	if p.cutCount != 1 || p.Size() >= before {
		t.Errorf("%d cuts took the window from %d to %d", p.cutCount, before, p.Size())
	}
}
