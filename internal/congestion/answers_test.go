package congestion

import (
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
)

// FuzzAnswerPace plays any events, each three bytes, from requesters that may ask again for anything.
func FuzzAnswerPace(f *testing.F) {
	addScripts(f)
	f.Fuzz(func(t *testing.T, script []byte) {
		var p AnswerPace
		var answers [2]Answers
		now := clock.Instant(time.Second)
		for ; len(script) >= 3; script = script[3:] {
			a, granted := &answers[script[0]%2], p.Grant(now)
			wait := p.ReadyAt().Sub(now)
			if granted < 0 || granted > MaxTurn || granted == 0 && (wait <= 0 || wait > time.Second/slowestPace+longestScoutDelay) {
				t.Fatalf("it grants %d, and is ready in %v", granted, wait)
			}
			if sane := p.rate == 0 || p.rate >= slowestPace && p.rate <= 2*fastestPace; !sane {
				t.Fatalf("the rate is %v", p.rate)
			}
			switch event, amount := script[1], script[2]; {
			case event < 30:
				now = now.Add(pause(amount))
			case event < 80:
				p.WentBack(now, a, int(amount))
			case event == 80 && amount < 64:
				p.Exempt(now)
			case granted == 0:
				now = p.ReadyAt()
			default:
				p.Sent(now, a, min(granted, int(amount)))
			}
		}
	})
}

func TestOnlyARequesterWithoutAWindowIsPacedAndOnlyForAWhile(t *testing.T) {
	for _, exempt := range []bool{false, true} {
		var p AnswerPace
		var a Answers
		now := clock.Instant(time.Hour)
		if exempt {
			p.Exempt(now)
		}
		for range 100 {
			now = now.Add(10 * time.Microsecond)
			p.Sent(now, &a, p.Grant(now))
		}
		p.WentBack(now, &a, 90*MaxTurn)
		if shut := p.Grant(now) == 0; shut == exempt || p.Limiting() == exempt {
			t.Errorf("exempt %v: shut %v, limiting %v", exempt, shut, p.Limiting())
		}
		now = now.Add(2 * paceLasts)
		if p.Sent(now, &a, p.Grant(now)); p.Limiting() {
			t.Error("the pace outlives its responses")
		}
	}
}
