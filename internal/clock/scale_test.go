package clock

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestASleeperWakesJustWhenTheSlowedClockReachesItsDeadline(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		s, deadline := Scale(random.Uint32N(uint32(MaxScale)+1)), Instant(1+random.Int64N(int64(3*time.Hour)))
		if wake := s.Real(deadline); s.Slow(wake) != deadline || s.Slow(wake-1) >= deadline {
			t.Fatalf("at scale %d, deadline %d wakes at %d", s, deadline, wake)
		}
	}
}

func TestStretchingDoesNotOverflow(t *testing.T) {
	const century = 100 * 365 * 24 * time.Hour
	if got := MaxScale.Stretch(century); got < century || MaxScale.Real(Never) != Never {
		t.Errorf("a century becomes %v, and never %d", got, MaxScale.Real(Never))
	}
}

func TestOnlyAWholeScaleInRangeIsTaken(t *testing.T) {
	var s Scale
	for _, text := range []string{"", "0", "-1", "0.5", "1e3", "10x", "100001", "4294967297"} {
		if err := s.UnmarshalText([]byte(text)); err == nil || !strings.Contains(err.Error(), "from 1 to 100000") {
			t.Errorf("%q: %v", text, err)
		}
	}
	if err := s.UnmarshalText([]byte("100000")); err != nil || s != MaxScale {
		t.Errorf("the largest gives %d, %v", s, err)
	}
}
