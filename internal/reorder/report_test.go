package reorder

import (
	"math/rand/v2"
	"testing"

	"github.com/roced/roced/internal/bth"
)

// FuzzReport holds that a report reads back and lies in the past, and that no recent ACK reads as one.
func FuzzReport(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 300 {
		f.Add(random.Uint32(), random.Uint32(), uint8(random.Uint32()))
	}
	f.Add(uint32(bth.MaxPSN), uint32(3*Reach-1), uint8(MostMissing))
	f.Fuzz(func(t *testing.T, first, offset uint32, missing uint8) {
		const count = 3 * Reach
		oldest := bth.PSN(first) & bth.MaxPSN
		want := Report{oldest.Add(offset % count), int(missing) % (MostMissing + 1)}
		if got, ok := ParseReport(want.PSN(), oldest, count); !ok || got != want || want.PSN().Sub(oldest) >= 0 {
			t.Errorf("from %d, %+v has PSN %d and reads as %+v, %v", oldest, want, want.PSN(), got, ok)
		}
		recent := (oldest - bth.PSN(offset%(reportAge-count))) & bth.MaxPSN
		if got, ok := ParseReport(recent, oldest, count); ok {
			t.Errorf("from %d, the ACK for %d reads as %+v", oldest, recent, got)
		}
	})
}
