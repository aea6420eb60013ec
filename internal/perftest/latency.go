package perftest

import (
	"math"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/queue"
)

// latencyRun has one message on its way at a time, and times the gaps between its posts.
type latencyRun struct {
	*resources
	size  int
	peer  *peerState
	total uint64
	// lead is 1 at the end that begins a ping-pong: the server for WRITE, the client for SEND.
	lead uint64

	posted, completed, received uint64
	postedAt, notBefore         clock.Instant
	gaps                        []time.Duration // nil in a timed run
	meter                       meter
}

func newLatencyRun(e *resources, size int, peer *peerState) *latencyRun {
	r := &latencyRun{
		resources: e, size: size, peer: peer, total: math.MaxUint64, meter: e.newMeter(),
		lead: uint64(flag(e.initiates() != (e.Test.Verb == Write))),
	}
	if e.counted() {
		r.total, r.gaps = uint64(e.iterations()), make([]time.Duration, 0, e.iterations())
	}
	return r
}

func (r *latencyRun) step(now clock.Instant) (moved, done bool, err error) {
	before := r.completed + r.received
	if err := r.collect(); err != nil {
		return false, false, err
	}
	moved = r.completed+r.received != before
	if moved {
		r.notBefore = now.Add(r.Gap)
	}
	if r.completed == r.posted && r.received+r.lead > r.posted && r.posted < r.total && now >= r.notBefore {
		err = r.postNext(now)
	}
	return moved, r.completed == r.total && r.received == r.total, err
}

func (r *latencyRun) collect() error {
	completions, err := r.poll(r.sendCQ, 1)
	if err != nil && !r.endedByPeer(err) {
		return err
	}
	r.completed += uint64(len(completions))
	switch {
	case r.consumesReceives():
		messages, err := r.takeReceives(r.total - r.received)
		r.received += messages
		if err != nil && !r.endedByPeer(err) {
			return err
		}
	case r.Test.Verb == Write:
		if r.received < r.total && r.memory[r.pairs[0].target+r.size-1] == byte(r.received+1) {
			r.received++
		}
	default:
		r.received = r.completed
	}
	return nil
}

// endedByPeer excuses a failure of write_lat, which has no last barrier: the peer may have gone without a
// lost ACK being repeated, or have disconnected.
func (r *latencyRun) endedByPeer(err error) bool {
	return r.Test.Verb == Write && (r.peer.left.Load() || r.flushedOverCM(err))
}

func (r *latencyRun) postNext(now clock.Instant) error {
	r.meter.start(now)
	if r.posted > 0 {
		r.meter.add(now, 1)
		if r.gaps != nil {
			r.gaps = append(r.gaps, now.Sub(r.postedAt))
		}
	}
	r.posted, r.postedAt = r.posted+1, now
	if r.Test.Verb == Write {
		r.memory[r.pairs[0].source+r.size-1] = byte(r.posted)
	}
	return r.post(0, 0, r.size, queue.Signaled)
}

func (r *latencyRun) mayEndEarly() bool { return r.posted == r.total && r.received == r.total }

func (r *latencyRun) result() Result {
	trips := 1 + int(flag(r.Test.pingPong()))
	messages, elapsed := r.meter.read()
	switch {
	case r.posted == r.total:
		result := Result{Size: r.size, Iterations: r.total}
		if r.SortedSamples || r.UnsortedSamples {
			for _, gap := range r.gaps {
				result.Samples = append(result.Samples, microseconds(gap, trips))
			}
		}
		result.Latency = latencyOf(r.gaps, trips)
		return result
	case messages == 0 || elapsed == 0:
		return Result{Size: r.size, Latency: &Latency{}}
	}
	perSecond := float64(messages) / elapsed.Seconds()
	return Result{Size: r.size, Iterations: messages, Latency: &Latency{Average: 1e6 / perSecond / float64(trips), PerSecond: perSecond}}
}
