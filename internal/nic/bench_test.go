package nic

import (
	"fmt"
	"testing"

	"github.com/roced/roced/internal/queue"
)

// BenchmarkMessage runs both ends on one core, so that it shows the engine's own cost with little noise.
func BenchmarkMessage(t *testing.B) {
	for _, op := range []queue.Op{queue.OpWrite, queue.OpRead} {
		for _, size := range []uint32{16, oneTurn} {
			t.Run(fmt.Sprintf("op %d/%d bytes", op, size), func(t *testing.B) {
				b := newBench(t)
				s, _ := b.connect()
				s.Path().peer.trainLimit, b.b.peers[b.a.address].trainLimit = 1, 1
				var completions [1]queue.Completion
				for t.Loop() {
					must(0, s.program.PostSend(&queue.Send{Op: op, RKey: b.b.key}, queue.Segment{Length: size, Key: b.a.key}))
					for b.a.cq.Queue.Poll(completions[:]) == 0 {
						b.now += 1000
						b.a.Poll(b.now)
						b.b.Poll(b.now)
					}
				}
			})
		}
	}
}
