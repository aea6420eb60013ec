package recovery

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
)

// FuzzPolicy plays any events, each a pair of bytes, to a requester whose packets may wait for their turn.
func FuzzPolicy(f *testing.F) {
	for seed := range byte(200) {
		script := make([]byte, 2000)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(script)
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		s := newSender(7, -1)
		for ; len(script) >= 2; script = script[2:] {
			left, retries := s.Count() > 0, s.retries
			if s.play(t, script[0], int(script[1])) == GiveUp {
				if !left || retries > 0 {
					t.Fatalf("it gave up with %d retries and %d packets in flight", retries, s.Count())
				}
				return
			}
			if s.retries < retries && !left {
				t.Fatal("a retry was used while no packet had left")
			}
			s.check(t)
		}
	})
}

func (s *sender) play(t *testing.T, event byte, amount int) (action Action) {
	outstanding := int(s.Highest - s.Unacked)
	switch event %= 12; {
	case event < 3, outstanding == 0:
		s.mend()
		s.send(min(1+amount%16, s.Window()-s.Count()))
	case event < 5:
		s.ack(time.Duration(amount)*time.Microsecond, 1+amount%outstanding)
	case event < 7:
		action = s.nak()
	case event == 7:
		action = s.obey(s.RNRNak(s.now, time.Millisecond))
	case event == 8:
		action = s.obey(s.Overtaken(s.now, s.Flight, s.Unacked+uint64(amount%outstanding)))
	case event == 9:
		s.path = Path{Patience: time.Duration(amount*amount) * 10 * time.Microsecond, MovedAt: s.now * clock.Instant(amount%2)}
	case s.deadline() != clock.Never:
		if action, _ = s.wait(); action != GiveUp && s.deadline() <= s.now {
			t.Fatal("the deadline has passed after Tick")
		}
	}
	return action
}

func (s *sender) check(t *testing.T) {
	waits, timed := s.Count() > 0 || s.Window() == 0, s.deadline() != clock.Never
	if timed && !waits || waits && !timed && !s.Repairing() || s.Window() > MaxWindow {
		t.Fatalf("%d in flight, window %d, deadline %v", s.Count(), s.Window(), s.deadline())
	}
	if s.Repairing() && (s.Missing.First < s.Unacked || s.Missing.End > s.Next) || s.ProbeDue() && s.Count() == 0 {
		t.Fatalf("of %+v it repairs %+v; probe due %v", s.Flight, s.Missing, s.ProbeDue())
	}
}

func TestWaitingInAQueueThatMovesIsNotSilence(t *testing.T) {
	s := newSender(0, 0)
	s.send(1)
	for range 100 {
		s.now = s.now.Add(ackTimeout / 2)
		if action, _ := s.Tick(s.now, s.Flight, s.path); action != Continue {
			t.Fatalf("action %d at %v", action, time.Duration(s.now))
		}
		s.path.MovedAt = s.now
	}
	if action, _ := s.wait(); action != GiveUp || s.now != s.path.MovedAt.Add(ackTimeout) {
		t.Errorf("action %d, %v after the queue stood still", action, s.now.Sub(s.path.MovedAt))
	}
}

func TestOnlyAnACKForWhatWasNotSentAgainShowsThatThePeerKeeps(t *testing.T) {
	for acked, want := range map[int]Action{2: Resend, 3: Repair} {
		s := newSender(7, 0)
		s.send(8)
		s.nak()
		s.send(2)
		s.ack(0, acked)
		s.send(8)
		if got := s.nak(); got != want {
			t.Errorf("after an ACK for %d the next NAK gives action %d, want %d", acked, got, want)
		}
	}
}
