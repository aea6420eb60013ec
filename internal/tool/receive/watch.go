package receive

import (
	"context"
	"time"
)

const (
	pollInterval = 10 * time.Millisecond
	// stuckWriteGrace is how long a pipe's reader has, after a failure, to take what has arrived.
	stuckWriteGrace = time.Second

	// lingerQuiet outlasts three of perftest's 67 ms ACK time-outs.
	lingerQuiet = 250 * time.Millisecond
	// MaxLinger bounds Linger against a sender that never falls silent.
	MaxLinger = 2 * time.Second
)

// stall times the lack of progress.
type stall struct {
	progress int64
	since    time.Time
}

func (s *stall) lasts(limit time.Duration, progress int64) bool {
	if s.since.IsZero() || progress != s.progress {
		s.progress, s.since = progress, time.Now()
	}
	return limit != 0 && time.Since(s.since) >= limit
}

// watch returns when every byte has arrived or the writer has failed, or else with the reason to give up.
func (r *Receiver) watch(ctx context.Context, request *request, w *writer) error {
	if r.config.Size == 0 {
		return nil
	}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var idle stall
	for {
		status, err := r.qp.Status()
		if err != nil {
			return err
		}
		if status.Error != "" {
			return r.qp.Err()
		}
		arrived, limit := min(int64(status.ReceivedBytes), int64(r.config.Size)), r.config.Timeout
		if status.ReceivedPackets == 0 {
			limit = r.config.StartTimeout
		}
		if idle.lasts(limit, arrived+w.writes.Load()+int64(min(status.ReceivedPackets, 1))) {
			return timeout{after: limit, inWrite: w.busy.Load(), requests: request.sent}
		}
		if status.ReceivedPackets == 0 {
			if err := request.sendIfDue(time.Now()); err != nil {
				return err
			}
		}
		if err := r.renewReceives(); err != nil {
			return err
		}
		if r.config.Progress != nil {
			r.config.Progress(arrived)
		}
		select {
		case <-ticker.C:
		case <-r.spool.complete:
			return nil
		case <-w.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// drain waits for the writer to save the last chunk, and returns the first reason that arose to give up.
func (r *Receiver) drain(ctx context.Context, w *writer, cause error) error {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for idle := (stall{}); cause == nil; {
		select {
		case <-w.done:
			return nil
		case <-ctx.Done():
			cause = context.Cause(ctx)
		case <-ticker.C:
			if idle.lasts(r.config.Timeout, w.writes.Load()) {
				cause = timeout{after: r.config.Timeout, inWrite: true}
			}
		}
	}
	if out, ok := w.out.(interface{ SetWriteDeadline(time.Time) error }); ok {
		_ = out.SetWriteDeadline(time.Now().Add(stuckWriteGrace)) // a disk has no deadlines: it is waited for
	}
	<-w.done
	return cause
}

// Linger keeps acknowledging until the sender has been silent for a moment, so that a sender whose last
// ACK was lost completes too. It returns at once unless Run saw every byte.
func (r *Receiver) Linger(ctx context.Context) {
	if r.spool.last.IsZero() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, r.config.Scale.Stretch(MaxLinger))
	defer cancel()
	for idle := (stall{}); ctx.Err() == nil; time.Sleep(pollInterval) {
		if status, err := r.qp.Status(); err != nil || idle.lasts(r.config.Scale.Stretch(lingerQuiet), int64(status.ReceivedPackets)) {
			return
		}
	}
}
