package device

import (
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	stepTakes   = 100 * time.Nanosecond
	othersTake  = 5 * time.Microsecond
	nobodyTakes = loneYield / 2
)

// pretendLoop takes an idler through steps, with a fake clock.
type pretendLoop struct {
	idler
	now     clock.Instant
	clients bool
}

func newPretendLoop() *pretendLoop {
	start := clock.Instant(time.Second)
	return &pretendLoop{idler: idler{busyAt: start}, now: start, clients: true}
}

func (l *pretendLoop) step(busy bool) pause {
	l.now = l.now.Add(stepTakes)
	return l.after(l.now, busy, l.clients)
}

func (l *pretendLoop) receive() {
	l.received()
	l.step(true)
}

func (l *pretendLoop) yield(takes time.Duration) {
	from := l.now
	l.now = l.now.Add(takes)
	l.yielded(from, l.now)
}

// untilPause steps until the loop pauses, or for twice as long as it may spin.
func (l *pretendLoop) untilPause(busy bool) (p pause, after time.Duration) {
	for from := l.now; p == noPause && after < 2*spin; after = l.now.Sub(from) {
		p = l.step(busy)
	}
	return p, after
}

func (l *pretendLoop) expectIdle(t *testing.T, want pause, after time.Duration) {
	t.Helper()
	if got, took := l.untilPause(false); got != want || took != after+stepTakes {
		t.Fatalf("pause %d came after %v, want %d in the first step after %v", got, took, want, after)
	}
}

func TestALoopWithoutClientsSpinsAndThenSleeps(t *testing.T) {
	l := newPretendLoop()
	l.clients = false
	l.called(l.now)
	l.receive()
	l.expectIdle(t, sleepUntilWoken, spin)
}

func TestYieldsDoNotPutOffSleep(t *testing.T) {
	l := newPretendLoop()
	l.expectIdle(t, yieldCore, sharedSpin)
	l.yield(spin)
	l.expectIdle(t, sleepUntilWoken, 0)
}

func TestALoopYieldsSeldomWhileNobodyTakesItsCore(t *testing.T) {
	l := newPretendLoop()
	for range loneYields {
		l.expectIdle(t, yieldCore, sharedSpin)
		l.yield(nobodyTakes)
	}
	l.expectIdle(t, yieldCore, loneSpin)
	l.yield(othersTake)
	l.expectIdle(t, yieldCore, sharedSpin)
}

func TestABusyLoopYieldsOnlyAfterAControlVerb(t *testing.T) {
	l := newPretendLoop()
	l.yield(othersTake)
	l.called(l.now)
	if p, after := l.untilPause(true); p != yieldCore || after != callTurn+stepTakes {
		t.Errorf("pause %d came %v after a call", p, after)
	}
	l.yield(callSeries)
	if p, after := l.untilPause(true); p != noPause {
		t.Errorf("pause %d came %v after the series", p, after)
	}
}

func TestALoopKeepsItsCoreForAReplyAndYieldsOnceThatIsSent(t *testing.T) {
	l := newPretendLoop()
	l.receive()
	l.expectIdle(t, yieldCore, replySpin)
	l.receive()
	l.step(true)
	l.expectIdle(t, yieldCore, sharedSpin)
}

func TestWaitsInVainBecomeRareUntilOnePays(t *testing.T) {
	l := newPretendLoop()
	skipsBeforeWait := func() (skips int) {
		for l.receive(); !l.reply.waiting && skips <= mostSkips; l.receive() {
			l.expectIdle(t, yieldCore, sharedSpin)
			skips++
		}
		return skips
	}
	want := []int{0, 0, 1, 3, 7, 15, 31, 63, 63}
	var got []int
	for range want {
		got = append(got, skipsBeforeWait())
		l.expectIdle(t, yieldCore, replySpin)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("receives between waits: %v, want %v", got, want)
	}
	skipsBeforeWait()
	l.step(true)
	l.receive()
	l.expectIdle(t, yieldCore, replySpin)
	if skips := skipsBeforeWait(); skips != 0 {
		t.Errorf("%d receives went without a wait, after one had paid", skips)
	}
}
