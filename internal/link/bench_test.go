package link_test

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/netlab"
)

const transportOverhead = 16 // BTH and ICRC

// BenchmarkRate is the payload rate from one core to another, with a window so that nothing is lost. An
// operation is a packet. Only headers are written, except on the memory link, which copies nothing itself.
func BenchmarkRate(b *testing.B) {
	for _, payload := range []int{64, 1024, 4096} {
		for _, trains := range []bool{false, true} {
			name := map[bool]string{false: "single", true: "trains"}[trains]
			b.Run(fmt.Sprintf("memory/%s/%d", name, payload), func(b *testing.B) {
				from, to := link.NewMemoryPair(1 << 20)
				stream(b, from, to, payload, trains)
			})
			for _, kind := range backends {
				if trains && (kind.name == "xdp" || kind.name == "generic") {
					continue
				}
				b.Run(fmt.Sprintf("%s/%s/%d", kind.name, name, payload), func(b *testing.B) {
					left, right := newLab(b, netlab.Wire{MTU: max(1500, payload+104)})
					stream(b, kind.on(b, left), kind.on(b, right), payload, trains)
				})
			}
		}
	}
}

// pinned runs f on a thread of its own, on the nth of the cores that the process may use.
func pinned(group *sync.WaitGroup, nth int, f func()) {
	group.Go(func() {
		runtime.LockOSThread()
		var allowed, one unix.CPUSet
		_ = unix.SchedGetaffinity(0, &allowed)
		defer runtime.UnlockOSThread()
		defer func() { _ = unix.SchedSetaffinity(0, &allowed) }()
		for core, seen := 0, 0; seen <= nth && seen < allowed.Count(); core++ {
			if allowed.IsSet(core) {
				one.Zero()
				one.Set(core)
				seen++
			}
		}
		_ = unix.SchedSetaffinity(0, &one)
		f()
	})
}

func stream(b *testing.B, from, to link.Link, payload int, trains bool) {
	const window, batch, header = 256, 32, 42
	stride, packets := payload+transportOverhead, 1
	if trains {
		packets = min(batch, (from.Info().MaxTrain-header)/stride)
	}
	frame := datagram{payload: noise(stride * packets)}.frame()
	written, sink := frame[:header], []byte(nil)
	if from.Info().Backend == "memory" {
		written, sink = frame, make([]byte, len(frame))
	}
	var received atomic.Int64
	var group sync.WaitGroup
	total := int64(b.N)
	deadline := clock.Now().Add(6 * patience)
	b.ResetTimer()
	pinned(&group, 1, func() {
		frames := make([]link.Frame, 64)
		for received.Load() < total && clock.Now() < deadline {
			if n := to.Receive(frames); n > 0 {
				for _, frame := range frames[:n] {
					copy(sink, frame.Data)
				}
				received.Add(int64(n * packets))
			}
		}
	})
	pinned(&group, 0, func() {
		for sent := int64(0); received.Load() < total && clock.Now() < deadline; from.Flush() {
			if sent >= total || sent-received.Load() > window-batch {
				continue
			}
			for range batch / packets {
				if room := from.Reserve(len(frame)); room != nil {
					copy(room, written)
					from.Commit(len(frame), header, stride)
					sent += int64(packets)
				}
			}
		}
	})
	group.Wait()
	if received.Load() < total {
		b.Fatalf("frames were lost: sender %+v, receiver %+v", from.Drops(), to.Drops())
	}
	b.ReportMetric(float64(8*payload*b.N)/float64(b.Elapsed().Nanoseconds()), "Gbit/s")
}

// BenchmarkEmptyReceive is what a spinning loop pays for each look at an idle wire.
func BenchmarkEmptyReceive(b *testing.B) {
	for _, kind := range []backend{xdp, packet} {
		b.Run(kind.name, func(b *testing.B) {
			host, _ := newLab(b, netlab.Wire{})
			l, frames := kind.on(b, host), make([]link.Frame, 64)
			for b.Loop() {
				l.Receive(frames)
			}
		})
	}
}
