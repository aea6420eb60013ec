package nic

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// FuzzLists moves members between two lists and out of them, a byte for each move, and compares with slices.
func FuzzLists(f *testing.F) {
	for seed := range byte(20) {
		script := make([]byte, 500)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(script)
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		var lists [2]list[int]
		var members [5]member[int]
		var want [2][]int
		for _, move := range script {
			owner, to := int(move)%len(members), int(move)/len(members)%3
			for i := range want {
				want[i] = slices.DeleteFunc(want[i], func(other int) bool { return other == owner })
			}
			if members[owner].owner = owner; to == len(lists) {
				members[owner].leave()
			} else {
				lists[to].push(&members[owner])
				want[to] = append(want[to], owner)
			}
			for i := range lists {
				if got := ownersIn(t, &lists[i]); !slices.Equal(got, want[i]) {
					t.Fatalf("list %d is %v, want %v", i, got, want[i])
				}
			}
		}
	})
}

// ownersIn checks the links as it follows them.
func ownersIn[T any](t *testing.T, l *list[T]) (owners []T) {
	var previous *member[T]
	for m := l.first; m != nil; previous, m = m, m.next {
		if m.in != l || m.prev != previous {
			t.Fatalf("member %d is badly linked", len(owners))
		}
		owners = append(owners, m.owner)
	}
	if l.last != previous || l.empty() != (previous == nil) {
		t.Fatal("the list's end is badly linked")
	}
	return owners
}
