package link

import (
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link/mode"
)

func TestDeafnessTakesTwoLooks(t *testing.T) {
	passed := evidence{wronglyPassed: 1}
	vanished := func(n uint64) evidence { return evidence{Audit: afxdp.Audit{Vanished: n}} }
	unserved := func(n, stranded, atLock uint64, err error) evidence {
		return evidence{afxdp.Audit{Unserved: n, Stranded: stranded}, atLock, err}
	}
	for name, c := range map[string]struct {
		apart time.Duration
		looks []evidence
		want  string
	}{
		"one accident":            {time.Second, []evidence{vanished(5), vanished(5), vanished(5)}, ""},
		"two accidents far apart": {6 * time.Second, []evidence{vanished(1), vanished(1), vanished(2)}, ""},
		"a bond":                  {auditEvery, []evidence{vanished(1), vanished(1), vanished(2)}, "reach no socket"},
		"a slow repeat":           {4 * time.Second, []evidence{passed, {}, passed}, "past the XDP program"},
		"queues that get served": {auditEvery, []evidence{
			unserved(9, 9, 5, nil), unserved(20, 0, 10, nil), unserved(20, 0, 5, nil), unserved(30, 10, 9, nil), unserved(30, 0, 1, errUnlistedQueue),
		}, ""},
		"a queue that does not": {auditEvery, []evidence{unserved(1, 1, 1, errUnlistedQueue), unserved(2, 2, 1, errUnlistedQueue)}, "does not list it"},
	} {
		var d deafness
		for i, look := range c.looks {
			cause, last := d.judge(clock.Instant(0).Add(time.Duration(i)*c.apart), look), i == len(c.looks)-1
			if (cause != "") != (last && c.want != "") || last && !strings.Contains(cause, c.want) {
				t.Errorf("%s: look %d found %q", name, i, cause)
			}
		}
	}
}

func TestOpeningWaitsForTheCarrierButNotForEver(t *testing.T) {
	core, logged := observer.New(zap.WarnLevel)
	looks := 0
	awaitCarrier(func() bool { looks++; return looks > 3 }, time.Minute, zap.New(core))
	if looks != 4 || logged.Len() != 0 {
		t.Errorf("%d looks, and the log has %v", looks, logged.All())
	}
	awaitCarrier(func() bool { return false }, time.Millisecond, zap.New(core))
	if logged.FilterMessageSnippet("not come back").Len() != 1 {
		t.Errorf("the log has %v", logged.All())
	}
}

func TestWhatAReleaseCanDo(t *testing.T) {
	for text, want := range map[string][2]bool{
		"5.14.0-503.el9.x86_64": {}, "6.1.0-40-amd64": {}, "6.2.0": {true}, "6.8.9-arch1": {true}, "6.8.10": {true, true}, "7.0-rc1": {true, true},
	} {
		if r := (mode.Kernel{Release: text}); [2]bool{r.SendsTrains(), r.MergesSafely()} != want {
			t.Errorf("%s is read as %v", text, r)
		}
	}
}
