package drop

import (
	"encoding/json"
	"reflect"
	"testing"
)

func nonZero(t *testing.T, c Counts) map[string]uint64 {
	t.Helper()
	text, err := json.Marshal(c)
	if err != nil {
		t.Fatal(err)
	}
	var counts map[string]uint64
	if err := json.Unmarshal(text, &counts); err != nil {
		t.Fatal(err)
	}
	for name, count := range counts {
		if count == 0 {
			delete(counts, name)
		}
	}
	return counts
}

func TestEachReasonCountsUnderItsOwnName(t *testing.T) {
	all := reflect.TypeFor[Counts]()
	for i := 1; i < all.NumField(); i++ {
		field, reason := all.Field(i), Reason(all.Field(i).Offset)
		if field.Type.Kind() != reflect.Uint64 || uintptr(reason) != field.Offset {
			t.Fatalf("a Reason cannot index %s", field.Name)
		}
		var c Counts
		c.Add(reason)
		c.Add(reason)
		if got := nonZero(t, c); len(got) != 1 || got[reason.String()] != 2 {
			t.Errorf("two drops for %q count as %v", reason, got)
		}
	}
}

func TestNoneIsNotCounted(t *testing.T) {
	var c Counts
	c.Add(None)
	if c != (Counts{}) || None.String() != "" {
		t.Errorf("None is named %q and counts as %+v", None, c)
	}
}
