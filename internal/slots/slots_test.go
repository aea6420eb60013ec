package slots

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestAWalkInPartsMeetsWhatStaysOnce(t *testing.T) {
	type item struct{ slot, visits int }
	rapid.Check(t, func(t *rapid.T) {
		var table Table[item]
		var held []*item
		change := func() {
			for _, choice := range rapid.SliceOf(rapid.IntRange(-20, 20)).Draw(t, "changes") {
				if choice >= 0 && len(held) > 0 {
					at := choice % len(held)
					table.Remove(held[at].slot)
					held = slices.Delete(held, at, at+1)
				} else {
					added := new(item)
					added.slot, held = table.Add(added), append(held, added)
				}
			}
		}
		change()
		before, count := slices.Clone(held), rapid.IntRange(1, 4).Draw(t, "count")
		for first, more := 0, true; more; first += count {
			met := 0
			more = table.Visit(first, count, func(i *item) {
				i.visits++
				if met++; met > count || !slices.Contains(held, i) {
					t.Fatalf("item %d of a part of %d is %+v", met, count, i)
				}
			})
			change()
		}
		for _, i := range held {
			if slices.Contains(before, i) && i.visits != 1 {
				t.Fatalf("%+v stayed throughout", i)
			}
		}
	})
}
