package logs

import (
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest"
)

type fakeClock struct{ now time.Time }

func (c *fakeClock) Now() time.Time                       { return c.now }
func (*fakeClock) NewTicker(d time.Duration) *time.Ticker { return time.NewTicker(d) }

func TestAFloodIsHeldToTheRateAndCounted(t *testing.T) {
	var out zaptest.Buffer
	limiter := NewLimiter()
	clock := &fakeClock{time.Unix(1, 0)}
	log := limiter.Bounded(New(&out, zap.InfoLevel, false).WithOptions(zap.WithClock(clock)))
	var written []time.Time
	for range 1000 {
		clock.now = clock.now.Add(7 * time.Millisecond)
		log.Debug("uses none of the limit")
		if log.With(zap.Int("a", 1)).Warn("x"); len(out.Lines()) > len(written) {
			written = append(written, clock.now)
		}
	}
	if len(written) != 79 || limiter.Dropped() != 921 || !strings.Contains(out.Lines()[10], `"lines_dropped_before": 5`) {
		t.Errorf("%d lines, %d dropped, and the eleventh is %q", len(written), limiter.Dropped(), out.Lines()[10])
	}
}

func TestTheJournalGetsAPriorityAndOneLine(t *testing.T) {
	var out zaptest.Buffer
	log := New(&out, zap.InfoLevel, true)
	log.Info("ready")
	log.Warn("refused", zap.String("peer", "a\n<0>b"))
	log.Error("failed")
	if want := "<6>info ready\n<4>warn refused {\"peer\": \"a\\n<0>b\"}\n<3>error failed\n"; out.String() != want {
		t.Errorf("got %q", out.String())
	}
}
