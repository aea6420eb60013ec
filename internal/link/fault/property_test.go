package fault

import (
	"bytes"
	"flag"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // the command line is parsed later, and wins
		panic(err)
	}
	m.Run()
}

var actions = []Action{Drop, Duplicate, Reorder, Delay, Corrupt, Mark}

// accountsForEveryPacket mixes rules that come and go with traffic. The hit counts must explain all that
// arrives. Rules that hide each other's effects get queue pairs of their own.
func accountsForEveryPacket(t *rapid.T) {
	direction := rapid.SampledFrom([]Direction{In, Out}).Draw(t, "direction")
	w := newWire(t, direction, shape{rapid.Bool().Draw(t, "ipv6"), rapid.Bool().Draw(t, "tagged")})
	queuePair := map[Action]bth.QPN{Drop: 2, Duplicate: 3, Corrupt: 4, Mark: 4}
	var ended []Status
	held := false
	for range rapid.IntRange(1, 40).Draw(t, "steps") {
		switch step := rapid.IntRange(0, 9).Draw(t, "step"); {
		case step < 3:
			r := Rule{
				Action: rapid.SampledFrom(actions).Draw(t, "action"), Direction: Both,
				Skip: rapid.Uint64Range(0, 9).Draw(t, "skip"), Count: rapid.Uint64Range(0, 9).Draw(t, "count"),
				Probability: rapid.SampledFrom([]float64{1, 0.5, 0.1}).Draw(t, "probability"), Seed: rapid.Uint64().Draw(t, "seed"),
			}
			if r.holds() {
				r.Delay, held = time.Duration(rapid.IntRange(1, 1000).Draw(t, "delay")), true
			} else if r.DestQP = new(queuePair[r.Action]); slices.ContainsFunc(w.List(), func(s Status) bool { return s.Action == r.Action }) {
				continue
			}
			w.add(r)
		case step < 7:
			w.send(bth.QPN(rapid.IntRange(2, 4).Draw(t, "qp")), rapid.IntRange(1, 64).Draw(t, "packets"))
		case step < 9:
			w.pass(time.Duration(rapid.IntRange(0, 600).Draw(t, "time")))
		default:
			if s, err := w.Remove(rapid.Uint64Range(1, 5).Draw(t, "id")); err == nil {
				ended = append(ended, s)
			}
		}
	}
	ended = append(ended, w.Clear()...)
	w.pass(0)

	hits, seen := map[Action]int{}, map[Action]int{}
	for _, s := range ended {
		if hits[s.Action] += int(s.Hits); s.Count != 0 && s.Hits > s.Count || s.Hits > s.Matched-min(s.Matched, s.Skip) {
			t.Fatalf("too many hits: %+v", s)
		}
	}
	distinct := len(slices.Compact(slices.Sorted(slices.Values(w.psns()))))
	seen[Drop], seen[Duplicate] = len(w.sent)-distinct, len(w.arrived)-distinct
	for _, a := range w.arrived {
		if a.marked {
			seen[Mark]++
		}
		if a.damaged {
			seen[Corrupt]++
		}
	}
	for action := range queuePair {
		if seen[action] != hits[action] {
			t.Fatalf("%s: %d hits, but %d packets show it", action, hits[action], seen[action])
		}
	}
	if !w.Idle() || !held && !slices.IsSorted(w.psns()) {
		t.Fatalf("idle %v; order %v", w.Idle(), w.psns())
	}
}

func TestHitsAccountForEveryPacket(t *testing.T) { rapid.Check(t, accountsForEveryPacket) }

func FuzzRules(f *testing.F) {
	f.Add(bytes.Repeat([]byte{9, 0, 200, 31, 77, 150, 3}, 600))
	f.Fuzz(rapid.MakeFuzz(accountsForEveryPacket))
}

// FuzzFrames gives every action any frame at all. One that no rule matches must pass unchanged, and what
// comes of the others must be no longer than they were.
func FuzzFrames(f *testing.F) {
	for _, s := range []shape{{}, {ipv6: true}, {true, true}, {tagged: true}} {
		payload := slices.Repeat(s.packet(testQP, 0, testSize), 4)
		f.Add(s.frame(0, 2, payload), uint16(testSize), uint8(0x3E))
		f.Add(s.frame(0, 2, payload[:testSize+3]), uint16(testSize), uint8(0x10))
		f.Add(s.frame(0, 2, payload[:5]), uint16(0), uint8(0x01))
	}
	f.Fuzz(func(t *testing.T, data []byte, stride uint16, chosen uint8) {
		l := Wrap(nil, func() clock.Instant { return 0 })
		for i, action := range actions {
			r := Rule{Action: action, Direction: Both, Probability: 0.7, Seed: uint64(i)}
			if r.holds() {
				r.Delay = time.Second
			}
			if chosen>>i&1 != 0 {
				l.rules = append(l.rules, activate(0, r))
			}
		}
		original := bytes.Clone(data)
		taken := l.in.apply(l.rules, link.Frame{Data: data, Stride: int(stride)}, l.now)
		hit := slices.ContainsFunc(l.Clear(), func(s Status) bool { return s.Hits > 0 })
		if taken != hit || !bytes.Equal(data, original) || !taken && !l.Idle() {
			t.Fatalf("taken %v, hit %v, idle %v", taken, hit, l.Idle())
		}
		for p := l.in.first; p != nil; p = p.next {
			_, parses := parse(p.Frame)
			if runt := len(p.Data) < p.header+bth.Size+bth.ICRCSize; len(p.Data) > len(data) || !runt && !parses {
				t.Fatalf("%x came of %x", p.Data, data)
			}
		}
	})
}
