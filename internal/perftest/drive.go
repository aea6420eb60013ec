package perftest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/roced/roced/internal/clock"
)

// workload is one run's traffic. It runs on the engine's loop.
type workload interface {
	// step polls and posts, and reports whether anything completed, and whether the last count is reached.
	step(now clock.Instant) (moved, done bool, err error)
	// result ends a period of measurement.
	result() Result
	// mayEndEarly reports whether the run has its result even if the peer sends no more.
	mayEndEarly() bool
}

// Reasons for which a run leaves the loop without having ended.
var (
	errQuiet     = errors.New("no completion for a while")
	errPeriod    = errors.New("a report is due")
	errPeerEnded = errors.New("the peer has ended the test")
)

func (e *resources) run(ctx context.Context, size int, peer *peerState, interim func(Result)) (Result, error) {
	if e.WarmUp && !e.Test.Latency && !e.consumesReceives() {
		once := *e
		once.Iterations, once.Duration, once.Forever, once.WarmUp = e.txDepth(), 0, false, false
		if _, err := once.run(ctx, size, peer, nil); err != nil {
			return Result{}, err
		}
	}
	r := &runner{plan: e.plan, peer: peer, endsAt: clock.Never, peerEndedAt: clock.Never}
	if e.Test.Latency {
		r.work = newLatencyRun(e, size, peer)
	} else {
		r.work = newBandwidthRun(e, size)
	}
	var seen uint64
	for idle := time.Duration(0); ; {
		r.movedAt = clock.Now()
		switch err := e.device.Drive(ctx, r.step); {
		case errors.Is(err, errPeriod):
			interim(r.work.result())
		case errors.Is(err, errQuiet):
			if now := e.progress(); now != seen {
				seen, idle = now, 0
			} else {
				idle += ProgressInterval
			}
			if idle >= e.TimeScale.Stretch(IdleTimeout) {
				return Result{}, fmt.Errorf("no progress for %v: check that UDP port 4791 gets through, and %s", e.TimeScale.Stretch(IdleTimeout), sameFlags)
			}
		case errors.Is(err, errPeerEnded) && r.work.mayEndEarly():
			return r.work.result(), nil
		case err != nil && (peer.left.Load() || e.disconnected(err)):
			return r.work.result(), explain(io.EOF)
		case errors.Is(err, errPeerEnded):
			return Result{}, fmt.Errorf("%w before all its messages came: %s", err, sameFlags)
		default:
			return r.work.result(), e.explain(err)
		}
	}
}

// runner ends a workload by the clock and by what the peer does.
type runner struct {
	plan
	work workload
	peer *peerState

	endsAt, movedAt, peerEndedAt clock.Instant
}

func (r *runner) step(now clock.Instant) (bool, error) {
	moved, done, err := r.work.step(now)
	if done || err != nil {
		return done, err
	}
	if moved {
		r.movedAt = now
	}
	if r.endsAt == clock.Never && !r.counted() && (moved || r.sends()) {
		r.endsAt = now.Add(r.duration())
	}
	// A peer that has only finished still answers requests; one that has left does not.
	if r.peerEndedAt == clock.Never && (r.peer.left.Load() || r.peer.finished.Load() && r.waitsOnlyForPeer()) {
		r.peerEndedAt = now
	}
	switch {
	case now >= r.endsAt && r.Forever:
		r.endsAt = r.endsAt.Add(r.duration())
		return false, errPeriod
	case now >= r.endsAt:
		return true, nil
	case now.Sub(max(r.movedAt, r.peerEndedAt)) >= r.TimeScale.Stretch(LingerTimeout)+r.Gap:
		return false, errPeerEnded
	case now.Sub(r.movedAt) >= ProgressInterval:
		return false, errQuiet
	}
	return false, nil
}

func (r *runner) waitsOnlyForPeer() bool { return r.receives() || r.Test.pingPong() }

// meter counts the messages of a period. A timed run leaves a margin out at each end.
type meter struct {
	margin, length time.Duration // the length is zero for no end
	running        bool
	from, until    clock.Instant
	last           clock.Instant
	messages       uint64
}

func (p plan) newMeter() meter {
	if p.counted() || p.Forever {
		return meter{}
	}
	margin := p.margin()
	return meter{margin: margin, length: p.duration() - 2*margin}
}

func (m *meter) start(now clock.Instant) {
	if m.running {
		return
	}
	m.running, m.from, m.until = true, now.Add(m.margin), clock.Never
	m.last = m.from
	if m.length != 0 {
		m.until = m.from.Add(m.length)
	}
}

func (m *meter) add(now clock.Instant, messages uint64) {
	if messages > 0 && now >= m.from && now <= m.until {
		m.messages, m.last = m.messages+messages, now
	}
}

// read returns the period so far, up to its last message, and begins the next.
func (m *meter) read() (messages uint64, elapsed time.Duration) {
	messages, elapsed = m.messages, m.last.Sub(m.from)
	m.messages, m.from = 0, m.last
	return messages, elapsed
}
