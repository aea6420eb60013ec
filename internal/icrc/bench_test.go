package icrc

import (
	"hash/crc32"
	"slices"
	"strconv"
	"testing"
	"time"
)

var sink State

// eachSize places the payloads as a frame does, off the cache line.
func eachSize(b *testing.B, body func(b *testing.B, dst, src []byte)) {
	for _, n := range []int{64, 256, 1024, 4096} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			b.SetBytes(int64(n))
			body(b, make([]byte, 8192)[54:][:n], randomBytes(8192)[2048:][:n])
		})
	}
}

func BenchmarkUpdate(b *testing.B) {
	eachKernel(b, func(b *testing.B) {
		eachSize(b, func(b *testing.B, _, src []byte) {
			for b.Loop() {
				sink = sink.Update(src)
			}
		})
	})
}

func BenchmarkCopy(b *testing.B) {
	eachKernel(b, func(b *testing.B) {
		eachSize(b, func(b *testing.B, dst, src []byte) {
			for b.Loop() {
				sink = sink.Copy(dst, src)
			}
		})
	})
}

// BenchmarkSlicing needs GODEBUG=cpu.pclmulqdq=off, so that hash/crc32 slices too. The two take turns and
// the median ratio is reported, so that a noisy machine treats them alike.
func BenchmarkSlicing(b *testing.B) {
	eachSize(b, func(b *testing.B, _, src []byte) {
		var ratios []float64
		for b.Loop() {
			start := time.Now()
			for range 100 {
				sink = updateSlicing(sink, src)
			}
			ours := time.Since(start)
			for range 100 {
				sink = State(crc32.Update(uint32(sink), crc32.IEEETable, src))
			}
			ratios = append(ratios, float64(time.Since(start)-ours)/float64(ours))
		}
		slices.Sort(ratios)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(0, "MB/s")
		b.ReportMetric(ratios[len(ratios)/2], "times-as-fast")
	})
}

// BenchmarkSend is a whole WRITE Only packet whose headers have just been written, as a sender's are.
func BenchmarkSend(b *testing.B) {
	eachKernel(b, func(b *testing.B) {
		eachSize(b, func(b *testing.B, dst, src []byte) {
			headers := randomBytes(ipv4NetworkSize + bthSize + 16)
			for b.Loop() {
				headers[5]++
				headers[ipv4NetworkSize+11]++
				sink = Begin(headers[:ipv4NetworkSize], headers[ipv4NetworkSize:]).Copy(dst, src)
			}
		})
	})
}

func BenchmarkValid(b *testing.B) {
	eachKernel(b, func(b *testing.B) {
		eachSize(b, func(b *testing.B, _, src []byte) {
			packet := randomBytes(8192)[14:][:ipv4NetworkSize+bthSize+16+len(src)+Size]
			packet[0] = 0x45
			for b.Loop() {
				valid(packet)
			}
		})
	})
}
