package ibcm_test

import (
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
)

// Between steps every listener's backlog becomes the next step's number, so the status shows which step read it.
func TestAStatusLetsTheLoopStepBetweenPages(t *testing.T) {
	const count = 4*ibcm.StatusPage + 1
	h := newWorld(t).a
	listeners := make([]*ibcm.ID, count)
	for i := range listeners {
		listeners[i] = h.newID(bth.RC)
		check(t, listeners[i].Listen(1))
	}
	step := 1
	h.afterStep = func() {
		step++
		for _, id := range listeners {
			check(t, id.Listen(step))
		}
	}
	s := must(h.Status())
	inStep, most := map[int]int{}, 0
	for _, l := range s.Listeners {
		inStep[l.Backlog]++
		most = max(most, inStep[l.Backlog])
	}
	if s.IDs != count || len(s.Listeners) != count || most != ibcm.StatusPage {
		t.Errorf("%d IDs and %d listeners, up to %d in a step", s.IDs, len(s.Listeners), most)
	}
}
