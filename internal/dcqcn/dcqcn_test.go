package dcqcn

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
)

func at(d time.Duration) clock.Instant { return clock.Instant(time.Second + d) }

func TestAGreedySenderGetsItsLimitDespiteLateTimers(t *testing.T) {
	const size = 1024
	for _, limit := range []Rate{1e6, 100e6, 10e9} {
		var p Pacer
		p.SetLimit(limit)
		random, sent := rand.New(rand.NewPCG(1, 0)), 0
		for now := at(0); now < at(time.Second); {
			packets := min(p.Allowance(now, size), 64)
			p.Sent(now, packets*size)
			sent += packets * size
			if packets == 0 {
				now = p.ReadyAt(now).Add(time.Duration(random.Int64N(int64(lateness / 2))))
			}
		}
		if got := rateOf(sent, time.Second); math.Abs(got/limit-1) > 0.01 {
			t.Errorf("a limit of %g gives %g", limit, got)
		}
	}
}

func TestCNPsCutTheMeasuredRateOnceAPeriod(t *testing.T) {
	for roundTrip, period := range map[time.Duration]time.Duration{0: shortestPeriod, 5 * time.Millisecond: 5 * time.Millisecond} {
		var p Pacer
		p.Sent(at(0), 1e6) // 8 Gbit/s over the meter's period
		for elapsed := time.Duration(0); elapsed < 40*period; elapsed += CNPInterval {
			p.Notify(at(elapsed), roundTrip)
			if want := max(8e9/math.Exp2(float64(1+elapsed/period)), minRate); p.Rate() != want {
				t.Fatalf("round trip %v: after %v the rate is %g, want %g", roundTrip, elapsed, p.Rate(), want)
			}
		}
	}
}

func TestWithoutCNPsTheRateRisesUntilItIsReleased(t *testing.T) {
	var p Pacer
	p.Notify(at(0), 0)
	for now, before := at(0), 0.0; p.Limiting(); now = now.Add(shortestPeriod) {
		if p.Rate() < before || now > at(time.Second) {
			t.Fatalf("after %v the rate is %g, from %g", now.Sub(at(0)), p.Rate(), before)
		}
		before = p.Rate()
		p.Allowance(now.Add(shortestPeriod), 1024)
	}
}

func TestUnequalSendersComeTogether(t *testing.T) {
	const capacity = 1e9
	var fast, slow reaction
	fast.notify(0, 1.8e9, 0)
	slow.notify(0, 0.1e9, 0)
	for now := clock.Instant(0); now < at(4*time.Second); now = now.Add(shortestPeriod) {
		fast.catchUp(now)
		slow.catchUp(now)
		if fast.current+slow.current > capacity {
			fast.notify(now, fast.current, 0)
			slow.notify(now, slow.current, 0)
		}
	}
	if fast.current > 1.25*slow.current || fast.current+slow.current < 0.8*capacity {
		t.Errorf("the rates end at %g and %g", fast.current, slow.current)
	}
}

// rounds counts those that a ring of 4,096 frames earns between two times, with a look every 10 µs.
func rounds(r *Ring, from, to time.Duration, waiting int) (count int) {
	for ; from < to; from += 10 * time.Microsecond {
		r.Observe(at(from), Sample{Taken: 16, Waiting: waiting, Capacity: 4096, Senders: 1})
		if r.RoundDue() {
			count++
		}
	}
	return count
}

func TestARingNotifiesOnlyWhileThatCanHelp(t *testing.T) {
	const ms = time.Millisecond
	r := &Ring{Windowed: 2500}
	for _, phase := range []struct {
		name                       string
		from, to                   time.Duration
		waiting                    int
		notifies, overrun, crowded bool
	}{
		{"a backlog that windows explain", 0, 10 * ms, 2500, false, false, false},
		{"a full ring", 10 * ms, 16 * ms, 4096, true, true, true},
		{"senders that do not listen", 16 * ms, 30 * ms, 4096, false, true, true},
		{"full for too long to hold NAKs", 30 * ms, 60 * ms, 4096, false, true, false},
		{"above an eighth", 70 * ms, 80 * ms, 600, true, true, false},
		{"below an eighth", 80 * ms, 90 * ms, 500, false, true, false},
		{"long after", 200 * ms, 210 * ms, 600, false, false, false},
	} {
		count := rounds(r, phase.from, phase.to, phase.waiting)
		if (count > 0) != phase.notifies || r.Overrun() != phase.overrun || r.Crowded() != phase.crowded {
			t.Errorf("%s: %d rounds, overrun %v, crowded %v", phase.name, count, r.Overrun(), r.Crowded())
		}
	}
}
