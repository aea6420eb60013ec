// Package slots is a collection that a device's loop can walk a part at a time, while it changes.
package slots

// Table keeps each item in one slot for as long as it stays, so a walk in parts meets it exactly once. The zero
// Table is empty. One goroutine uses it.
type Table[T any] struct {
	items []*T
	free  []int
}

// Add returns the item's slot.
func (t *Table[T]) Add(item *T) (slot int) {
	last := len(t.free) - 1
	if last < 0 {
		t.items = append(t.items, item)
		return len(t.items) - 1
	}
	slot, t.free = t.free[last], t.free[:last]
	t.items[slot] = item
	return slot
}

// Remove empties a slot that Add returned. The table's memory goes with its last item.
func (t *Table[T]) Remove(slot int) {
	t.items[slot], t.free = nil, append(t.free, slot)
	if len(t.free) == len(t.items) {
		*t = Table[T]{}
	}
}

// Visit calls f for the items in a range of slots, and reports whether more slots follow.
func (t *Table[T]) Visit(first, count int, f func(*T)) (more bool) {
	for slot := first; slot < min(first+count, len(t.items)); slot++ {
		if item := t.items[slot]; item != nil {
			f(item)
		}
	}
	return first+count < len(t.items)
}
