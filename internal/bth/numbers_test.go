package bth

import (
	"testing"

	"pgregory.net/rapid"
)

func TestPSNArithmetic(t *testing.T) {
	psns := rapid.OneOf(rapid.Uint32Range(0, 1<<24-1), rapid.Uint32Range(1<<24-4, 1<<24-1))
	rapid.Check(t, func(t *rapid.T) {
		start, n := psns.Draw(t, "start"), rapid.Uint32().Draw(t, "n")
		p := PSN(start)
		q := p.Add(n)
		if want := (uint64(start) + uint64(n)) % (1 << 24); uint64(q) != want {
			t.Fatalf("Add = %d, want %d", q, want)
		}
		ahead := int32(n % (1 << 24))
		if got := q.Since(p); got != uint32(ahead) {
			t.Fatalf("Since = %d, want %d", got, ahead)
		}
		if ahead >= 1<<23 {
			ahead -= 1 << 24
		}
		if got := q.Sub(p); got != ahead {
			t.Fatalf("Sub = %d, want %d", got, ahead)
		}
		if prev := p.Prev(); prev > MaxPSN || prev.Add(1) != p {
			t.Fatalf("Prev = %d", prev)
		}
	})
}

func TestPSNOrderFlipsHalfwayRound(t *testing.T) {
	if ahead, behind := PSN(1<<23-2).Sub(MaxPSN), PSN(1<<23-1).Sub(MaxPSN); ahead != 1<<23-1 || behind != -1<<23 {
		t.Errorf("got %d and %d", ahead, behind)
	}
}

func TestReservedQPNs(t *testing.T) {
	for qpn, want := range map[QPN]bool{0: true, 1: true, 2: false, 0xFFFFFE: false, 0xFFFFFF: true, 1 << 24: true} {
		if qpn.Reserved() != want {
			t.Errorf("%#x: reserved is %t", qpn, !want)
		}
	}
}

func TestMTU(t *testing.T) {
	for m, want := range map[MTU]bool{0: false, 128: false, 256: true, 1024: true, 1500: false, 4096: true, 8192: false} {
		if m.Valid() != want {
			t.Errorf("%d: valid is %t", m, !want)
		}
	}
	for link, want := range map[int]MTU{351: 0, 352: 256, 1500: 1024, 4191: 2048, 4192: 4096, 9000: 4096} {
		if got := MTUWithin(link); got != want {
			t.Errorf("MTUWithin(%d) = %d, want %d", link, got, want)
		}
	}
	for payload, want := range map[int]MTU{0: 256, 256: 256, 257: 512, 4096: 4096, 4097: 0} {
		if got := MTUHolding(payload); got != want {
			t.Errorf("MTUHolding(%d) = %d, want %d", payload, got, want)
		}
	}
	for length, want := range map[uint32]uint32{0: 1, 1: 1, 1024: 1, 1025: 2, 1<<32 - 1: 1 << 22} {
		if got := MTU(1024).Packets(length); got != want {
			t.Errorf("Packets(%d) = %d, want %d", length, got, want)
		}
	}
}
