package recovery

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
)

const ackTimeout = 67 * time.Millisecond

// sender is the least requester that obeys a policy.
type sender struct {
	Policy
	Flight
	now clock.Instant
}

func newSender(retries uint8, rnrRetries int8) *sender {
	return &sender{Policy: NewGoBackN(Limits{ackTimeout, retries, rnrRetries})}
}

func (s *sender) send(count int) {
	for range count {
		s.Sent(s.now, s.Flight, true)
		s.Next++
		s.Highest = max(s.Highest, s.Next)
	}
}

func (s *sender) ack(after time.Duration, count int) {
	s.now, s.Unacked = s.now.Add(after), s.Unacked+uint64(count)
	s.Next = max(s.Next, s.Unacked)
	s.Acked(s.now, s.Flight, uint64(count))
}

func (s *sender) obey(action Action) Action {
	if action == Resend {
		s.Next = s.Unacked
	}
	return action
}

func (s *sender) wait() (Action, bool) {
	s.now = s.Deadline()
	action, timedOut := s.Tick(s.now, s.Flight)
	return s.obey(action), timedOut
}

func TestAPeerThatNeverAnswersGetsTheRetriesAndNoProbe(t *testing.T) {
	s := newSender(2, 0)
	for i, want := range []Action{Resend, Resend, GiveUp} {
		s.send(3)
		if got, timedOut := s.wait(); got != want || !timedOut || time.Duration(s.now) != time.Duration(i+1)*ackTimeout {
			t.Fatalf("silence %d: action %d at %v, want %d", i, got, time.Duration(s.now), want)
		}
	}
}

func TestProbesBackOffAndUseNoRetry(t *testing.T) {
	s := newSender(0, 0)
	s.send(1)
	s.ack(time.Millisecond, 1)
	if s.RoundTrip() != time.Millisecond {
		t.Errorf("the round trip is %v", s.RoundTrip())
	}
	s.send(1)
	var actions []Action
	var times []time.Duration
	for sent := s.now; len(actions) < 5; {
		action, _ := s.wait()
		actions, times = append(actions, action), append(times, s.now.Sub(sent)/time.Millisecond)
	}
	if !slices.Equal(actions, []Action{Probe, Probe, Probe, Probe, GiveUp}) || !slices.Equal(times, []time.Duration{4, 12, 28, 60, 67}) {
		t.Errorf("actions %v at %d ms", actions, times)
	}
}

func TestSilenceAfterAnAnsweredProbeResendsTheRest(t *testing.T) {
	s := newSender(0, 0)
	s.send(4)
	s.ack(time.Millisecond, 1)
	s.wait()
	s.ack(time.Millisecond, 1)
	if action, timedOut := s.wait(); action != Resend || timedOut {
		t.Errorf("action %d, timed out %v", action, timedOut)
	}
}

func TestANakHalvesTheWindowOnceAndProgressRestoresRetries(t *testing.T) {
	s := newSender(1, 0)
	for _, want := range []int{InitialWindow / 2, MinWindow, MinWindow} {
		s.send(8)
		first := s.obey(s.Nak(s.Flight))
		if echo := s.Nak(s.Flight); first != Resend || echo != Continue || s.Window() != want {
			t.Fatalf("actions %d and %d, window %d, want %d", first, echo, s.Window(), want)
		}
		s.ack(0, 1)
	}
	for range MaxWindow {
		s.send(16)
		s.ack(0, 16)
	}
	if s.Window() != MaxWindow {
		t.Errorf("without loss the window ends at %d", s.Window())
	}
}

func TestAnRNRWaitClosesTheWindow(t *testing.T) {
	for limit, want := range map[int8]int{0: 0, 3: 3, -1: 300} {
		s, waits := newSender(0, limit), 0
		for s.send(1); waits < 300 && s.obey(s.RNRNak(s.now, time.Second)) == Resend; s.send(1) {
			if s.Window() != 0 || s.RNRNak(s.now, time.Hour) != Continue || s.Deadline() != s.now.Add(time.Second) {
				t.Fatalf("in the wait the window is %d, and the deadline %v", s.Window(), s.Deadline())
			}
			if _, timedOut := s.wait(); timedOut || s.Window() == 0 {
				t.Fatalf("after the wait the window is %d; timed out %v", s.Window(), timedOut)
			}
			waits++
		}
		if waits != want {
			t.Errorf("limit %d allows %d waits", limit, waits)
		}
	}
}

func TestAGapInAnswersCostsOneRetry(t *testing.T) {
	s := newSender(1, 0)
	for pass := range freePasses + 2 {
		for sequence := uint64(1); sequence < 4; sequence++ { // each time, the first is lost
			s.send(4 - s.Count())
			want := Continue
			if sequence == 1 && pass <= freePasses {
				want = Resend
			}
			if action, newGap := s.Overtaken(s.now, s.Flight, sequence); s.obey(action) != want || newGap != (pass == 0 && sequence == 1) {
				t.Fatalf("pass %d, packet %d: action %d, new gap %v", pass, sequence, action, newGap)
			}
		}
	}
}

func TestPacketsInFlightAlwaysHaveADeadline(t *testing.T) {
	for seed := range uint64(200) {
		random, s := rand.New(rand.NewPCG(seed, 0)), newSender(7, -1)
		for action := Continue; action != GiveUp && s.Highest < 2000; {
			switch event := random.IntN(8); {
			case s.Window() > 0 && (event < 2 || s.Count() == 0):
				s.send(1 + random.IntN(8))
			case event < 4:
				s.ack(time.Duration(random.IntN(100_000)), 1+random.IntN(int(s.Highest-s.Unacked)))
			case event == 4:
				action = s.obey(s.Nak(s.Flight))
			case event == 5:
				action = s.obey(s.RNRNak(s.now, time.Millisecond))
			case event == 6:
				action, _ = s.Overtaken(s.now, s.Flight, s.Unacked+random.Uint64N(s.Highest-s.Unacked))
				s.obey(action)
			default:
				action, _ = s.wait()
				if action != GiveUp && s.Deadline() <= s.now {
					t.Fatalf("seed %d: the deadline has passed after Tick", seed)
				}
			}
			if waits := s.Count() > 0 || s.Window() == 0; waits != (s.Deadline() != clock.Never) || s.Window() > MaxWindow {
				t.Fatalf("seed %d: %d in flight, window %d, deadline %v", seed, s.Count(), s.Window(), s.Deadline())
			}
		}
	}
}
