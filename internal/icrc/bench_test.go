package icrc

import (
	"hash/crc32"
	"strconv"
	"testing"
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

// BenchmarkStandardLibrary is slicing-by-8's baseline when run with GODEBUG=cpu.pclmulqdq=off.
func BenchmarkStandardLibrary(b *testing.B) {
	eachSize(b, func(b *testing.B, _, src []byte) {
		for b.Loop() {
			sink = State(crc32.Update(uint32(sink), crc32.IEEETable, src))
		}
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
				Valid(packet)
			}
		})
	})
}
