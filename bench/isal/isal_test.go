//go:build isal && cgo

package isal

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/icrc"
)

const (
	start  = icrc.State(1)
	rounds = 1000
)

// A contender returns what rounds CRCs of src come to.
type contender func(dst, src []byte) uint32

func BenchmarkChained(b *testing.B) {
	compare(b,
		func(_, src []byte) uint32 { return Chained(start.Sum(), src, rounds) },
		func(_, src []byte) uint32 {
			s := start
			for range rounds {
				s = s.Update(src)
			}
			return s.Sum()
		},
		func(dst, src []byte) uint32 {
			s := start
			for range rounds {
				s = s.Copy(dst, src)
			}
			return s.Sum()
		})
}

func BenchmarkIndependent(b *testing.B) {
	compare(b,
		func(_, src []byte) uint32 { return Independent(start.Sum(), src, rounds) },
		func(_, src []byte) (total uint32) {
			for range rounds {
				total += start.Update(src).Sum()
			}
			return total
		},
		func(dst, src []byte) (total uint32) {
			for range rounds {
				total += start.Copy(dst, src).Sum()
			}
			return total
		})
}

// compare lets the three take turns and reports medians, so that a noisy machine treats them alike. The
// copy goes where a frame's payload starts, off the cache line.
func compare(b *testing.B, isal, update, fused contender) {
	for _, size := range []int{64, 256, 1024, 4096} {
		b.Run(fmt.Sprintf("%s/%d", icrc.Kernel(), size), func(b *testing.B) {
			dst, src := make([]byte, 8192)[54:][:size], make([]byte, 8192)[2048:][:size]
			_, _ = rand.NewChaCha8([32]byte{}).Read(src)
			want := isal(dst, src)
			var times [3][]time.Duration
			for b.Loop() {
				for i, run := range []contender{isal, update, fused} {
					began := time.Now()
					got := run(dst, src)
					times[i] = append(times[i], time.Since(began))
					if got != want {
						b.Fatalf("contender %d computed %#x, ISA-L %#x", i, got, want)
					}
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(nanosecondsPerCall(times[0]), "isal-ns")
			b.ReportMetric(nanosecondsPerCall(times[1])/nanosecondsPerCall(times[0]), "update/isal")
			b.ReportMetric(nanosecondsPerCall(times[2])/nanosecondsPerCall(times[0]), "copy/isal")
		})
	}
}

func nanosecondsPerCall(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2]) / rounds
}
