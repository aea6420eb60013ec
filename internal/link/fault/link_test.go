package fault

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
)

func (w *wire) expect(want string) {
	w.t.Helper()
	var got []string
	for _, a := range w.arrived {
		got = append(got, fmt.Sprint(a.psn)+map[bool]string{true: "e"}[a.marked]+map[bool]string{true: "x"}[a.damaged])
	}
	if strings.Join(got, " ") != want {
		w.t.Fatalf("arrived %v, want [%s]", got, want)
	}
}

func eachDirection(t *testing.T, test func(t *testing.T, direction Direction, w *wire)) {
	for _, direction := range []Direction{In, Out} {
		for _, s := range []shape{{}, {ipv6: true}, {tagged: true}} {
			t.Run(fmt.Sprintf("%s%+v", direction, s), func(t *testing.T) { test(t, direction, newWire(t, direction, s)) })
		}
	}
}

func TestEachActionHitsOnePacketOfATrain(t *testing.T) {
	for action, want := range map[Action]string{
		Drop: "0 1 3 4 5", Duplicate: "0 1 2 2 3 4 5", Reorder: "0 1 3 2 4 5",
		Delay: "0 1 3 4 5 2", Corrupt: "0 1 2x 3 4 5", Mark: "0 1 2e 3 4 5",
	} {
		eachDirection(t, func(t *testing.T, direction Direction, w *wire) {
			r := Rule{Action: action, Direction: direction, Skip: 2, Count: 1, Probability: 1}
			if action == Delay {
				r.Delay = time.Second
			}
			w.add(r)
			w.send(testQP, 6)
			w.pass(0)
			w.pass(time.Second)
			w.expect(want)
			if s := w.List()[0]; s.Matched != 6 || s.Hits != 1 || w.frames >= len(w.arrived)-1 {
				t.Errorf("%s: %+v in %d frames; want 6 matches, 1 hit and the rest in trains", action, s, w.frames)
			}
		})
	}
}

func TestMatching(t *testing.T) {
	eachDirection(t, func(_ *testing.T, direction Direction, w *wire) {
		peer, self := w.addresses()
		other := Out
		if direction == Out {
			peer, self, other = self, peer, In
		}
		for _, r := range []Rule{
			{Action: Drop, Direction: other},
			{Action: Drop, Direction: Both, Peer: self},
			{Action: Drop, Direction: Both, Opcode: new(bth.Acknowledge)},
			{Action: Drop, Direction: Both, DestQP: new(bth.QPN(testQP)), Skip: 2, Count: 1},
			{Action: Mark, Direction: Both, PSN: new(bth.PSN(1)), Peer: netip.AddrFrom16(peer.As16())},
			{Action: Corrupt, Direction: direction, DestQP: new(bth.QPN(5)), Opcode: new(bth.WriteMiddle)},
		} {
			r.Probability = 1
			w.add(r)
		}
		w.send(testQP, 2)
		w.send(5, 2)
		w.send(testQP, 2)
		w.pass(0)
		w.expect("0 1e 2x 3x 5")
	})
}

func TestReorderWaitsForItsOwnQueuePairButNotForEver(t *testing.T) {
	eachDirection(t, func(_ *testing.T, direction Direction, w *wire) {
		w.add(Rule{Action: Reorder, Direction: direction, DestQP: new(bth.QPN(testQP)), Probability: 1})
		w.send(testQP, 3)
		w.send(5, 1)
		w.pass(0)
		w.pass(DefaultReorderDelay - 1)
		w.expect("1 0 3")
		w.pass(5)
		w.expect("1 0 3 2")
	})
}

func TestHeldPacketsAreBoundedAndOutliveTheirRule(t *testing.T) {
	for _, direction := range []Direction{In, Out} {
		w := newWire(t, direction, shape{})
		w.add(Rule{Action: Delay, Direction: direction, Probability: 1, Delay: MaxDelay})
		for range MaxHeld / 64 {
			w.send(testQP, 64)
		}
		w.send(testQP, 1)
		w.pass(0)
		w.expect(fmt.Sprint(MaxHeld))
		if s, err := w.Remove(1); err != nil || s.Hits != MaxHeld || s.Overflows != 1 || w.Idle() {
			t.Errorf("Remove = %+v, %v; idle %v", s, err, w.Idle())
		}
		w.pass(0)
		if held := w.psns()[1:]; len(held) != MaxHeld || !slices.IsSorted(held) || !w.Idle() {
			t.Errorf("%s: %d held packets arrived, in order %v; idle %v", direction, len(held), slices.IsSorted(held), w.Idle())
		}
	}
}

func TestASeedRepeatsItsLosses(t *testing.T) {
	survivors := func(seed uint64, train int) []int {
		w := newWire(t, Out, shape{})
		w.add(Rule{Action: Drop, Direction: Out, Probability: 0.25, Seed: seed})
		for range 2000 / train {
			w.send(testQP, train)
		}
		w.pass(0)
		return w.psns()
	}
	first := survivors(1, 1)
	if len(first) < 1420 || len(first) > 1580 {
		t.Errorf("%d of 2000 packets survived 25%% loss", len(first))
	}
	if !slices.Equal(first, survivors(1, 40)) || slices.Equal(first, survivors(2, 1)) {
		t.Error("the losses must depend on the seed, and not on how packets form trains")
	}
}

func TestOneDirectionLeavesTheOthersDrawsAlone(t *testing.T) {
	survivors := func(incoming int) []int {
		w := newWire(t, Out, shape{})
		w.add(Rule{Action: Drop, Direction: Both, Probability: 0.5, Seed: 1})
		frame := w.frame(0, 2, w.packet(testQP, 0, testSize))
		for range incoming {
			w.to.Commit(copy(w.to.Reserve(len(frame)), frame), w.headerSize(), 0)
			w.to.Flush()
			w.pass(0)
		}
		w.send(testQP, 64)
		w.pass(0)
		if matched := w.List()[0].Matched; matched != uint64(incoming+64) {
			t.Fatalf("the rule matched %d packets", matched)
		}
		return w.psns()
	}
	if quiet, busy := survivors(0), survivors(3); !slices.Equal(quiet, busy) {
		t.Errorf("%v survived, but %v after some packets had come in", quiet, busy)
	}
}

type sleeper struct {
	link.Link
	until clock.Instant
}

func (s *sleeper) Wait(deadline clock.Instant) { s.until = deadline }

func TestWaitEndsWhenAPacketIsDue(t *testing.T) {
	eachDirection(t, func(t *testing.T, direction Direction, w *wire) {
		bare := &sleeper{Link: w.Link.Link}
		w.Link.Link = bare
		expect := func(deadline, want clock.Instant) {
			t.Helper()
			if w.Wait(deadline); bare.until != want {
				t.Errorf("Wait(%d) slept until %d, want %d", deadline, bare.until, want)
			}
		}
		w.add(Rule{Action: Delay, Direction: direction, Probability: 1, Delay: 500})
		expect(clock.Never, clock.Never)
		w.send(testQP, 1)
		w.pass(0)
		expect(clock.Never, 500)
		expect(200, 200)
		w.Clear()
		expect(clock.Never, 0)
	})
}

func TestBadRulesAreRefused(t *testing.T) {
	l := Wrap(link.NewMemoryLoop(0), clock.Now)
	good := Rule{Action: Drop, Direction: In, Probability: 1}
	for want, spoil := range map[string]func(*Rule){
		"unknown action":     func(r *Rule) { r.Action = "eat" },
		"unknown direction":  func(r *Rule) { r.Direction = "" },
		"number 0x1000000":   func(r *Rule) { r.DestQP = new(bth.QPN(1 << 24)) },
		"PSN 0x1000000":      func(r *Rule) { r.PSN = new(bth.PSN(1 << 24)) },
		"probability is 0;":  func(r *Rule) { r.Probability = 0 },
		"probability is 5;":  func(r *Rule) { r.Probability = 5 },
		"probability is NaN": func(r *Rule) { r.Probability = math.NaN() },
		"takes no delay":     func(r *Rule) { r.Delay = 1 },
		"delay is 0s":        func(r *Rule) { r.Action = Delay },
		"delay is -1ns":      func(r *Rule) { r.Action, r.Delay = Reorder, -1 },
		"at most 1m0s":       func(r *Rule) { r.Action, r.Delay = Delay, MaxDelay+1 },
	} {
		r := good
		spoil(&r)
		if _, err := l.Add(r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Add(%+v) = %v, want %q", r, err, want)
		}
	}
	for i := range MaxRules + 1 {
		if _, err := l.Add(good); (err != nil) != (i == MaxRules) {
			t.Errorf("rule %d: %v", i+1, err)
		}
	}
	if _, err := l.Remove(MaxRules + 1); err == nil || len(l.List()) != MaxRules {
		t.Errorf("removing a rule that is not there: %v, leaving %d", err, len(l.List()))
	}
}

func TestPacketsCostNoAllocation(t *testing.T) {
	var now clock.Instant
	l := Wrap(link.NewMemoryLoop(1<<20), func() clock.Instant { return now })
	for i, action := range []Action{Drop, Duplicate, Reorder, Corrupt, Mark} {
		if _, err := l.Add(Rule{Action: action, Direction: Both, Probability: 0.1, Seed: uint64(i)}); err != nil {
			t.Fatal(err)
		}
	}
	var s shape
	frame, frames := s.frame(0, 2, slices.Repeat(s.packet(testQP, 0, testSize), 16)), make([]link.Frame, 64)
	allocations := testing.AllocsPerRun(2000, func() {
		l.Commit(copy(l.Reserve(len(frame)), frame), s.headerSize(), testSize)
		l.Flush()
		l.Receive(frames)
	})
	if allocations > 0 {
		t.Errorf("%v allocations a train", allocations)
	}
}
