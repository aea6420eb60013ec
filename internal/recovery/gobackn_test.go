package recovery

import (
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
	peer Peer
	path Path
	now  clock.Instant
}

func newSender(retries uint8, rnrRetries int8) *sender {
	s := &sender{}
	s.Start(Limits{ackTimeout, retries, rnrRetries})
	return s
}

func (s *sender) send(count int) {
	for range count {
		s.Sent(s.now)
		if s.Next++; s.Next <= s.Highest {
			s.Resent(s.Next)
		}
		s.Highest = max(s.Highest, s.Next)
	}
}

// mend sends the probe or the repair that is due.
func (s *sender) mend() {
	if s.Repairing() {
		s.Missing.First = s.Missing.End
		s.Resent(s.Missing.End)
		s.Sent(s.now)
	}
	if s.ProbeDue() {
		s.Resent(s.Unacked + 1)
		s.Probed(s.now)
	}
}

func (s *sender) ack(after time.Duration, count int) {
	s.now, s.Unacked = s.now.Add(after), s.Unacked+uint64(count)
	s.Next = max(s.Next, s.Unacked)
	s.Acked(s.now, s.Flight, Progress{Packets: uint64(count), LargestWindow: MaxWindow}, &s.peer)
}

func (s *sender) nak() Action {
	action, _ := s.Nak(s.Flight, &s.peer, Gap{})
	return s.obey(action)
}

func (s *sender) obey(action Action) Action {
	if action == Resend {
		s.Next = s.Unacked
	}
	return action
}

func (s *sender) deadline() clock.Instant { return s.Deadline(s.path) }

func (s *sender) wait() (Action, bool) {
	s.now = max(s.now, s.deadline())
	action, timedOut := s.Tick(s.now, s.Flight, s.path)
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
	s.path.Patience = 4 * time.Millisecond
	s.send(1)
	var actions []Action
	var times []time.Duration
	for sent := s.now; len(actions) < 5; {
		action, _ := s.wait()
		s.mend()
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
	s.mend()
	s.ack(time.Millisecond, 1)
	if action, timedOut := s.wait(); action != Resend || timedOut {
		t.Errorf("action %d, timed out %v", action, timedOut)
	}
}

func TestANakHalvesTheWindowOnceAndProgressRestoresRetries(t *testing.T) {
	s := newSender(1, 0)
	for _, want := range []int{InitialWindow / 2, MinWindow, MinWindow} {
		s.send(8)
		first := s.nak()
		if echo := s.nak(); first != Resend || echo != Continue || s.Window() != want {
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
			if s.Window() != 0 || s.RNRNak(s.now, time.Hour) != Continue || s.deadline() != s.now.Add(time.Second) {
				t.Fatalf("in the wait the window is %d, and the deadline %v", s.Window(), s.deadline())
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
			newGap := !s.InGap()
			if action := s.Overtaken(s.now, s.Flight, sequence); s.obey(action) != want || newGap != (pass == 0 && sequence == 1) {
				t.Fatalf("pass %d, packet %d: action %d, new gap %v", pass, sequence, action, newGap)
			}
		}
	}
}
