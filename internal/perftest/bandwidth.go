package perftest

import (
	"math"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/queue"
)

// mostForPeak is the number of messages above which perftest leaves the peak out.
const mostForPeak = 20000

// bandwidthRun keeps every send queue full, and counts what arrives. An end that does both reports its sends.
type bandwidthRun struct {
	*resources
	size         int
	stride, wrap int
	depth, batch uint64
	each, total  uint64 // messages on one queue pair and on all; no run reaches them unless it is counted

	cursors             []cursor
	completed, received uint64
	meter               meter
	// paced counts the messages that Pace has let out since startedAt.
	paced     uint64
	startedAt clock.Instant

	// When the nth message was posted, and when n had completed. Nil without a peak.
	postedAt, completedAt []time.Duration
}

type cursor struct {
	posted, completed uint64
	unsignalled       uint64
	offset            int
}

func newBandwidthRun(e *resources, size int) *bandwidthRun {
	r := &bandwidthRun{
		resources: e, size: size, depth: uint64(e.txDepth()), batch: uint64(e.moderation()),
		each: math.MaxUint64, total: math.MaxUint64, meter: e.newMeter(),
	}
	r.stride, r.wrap = e.rotation(size)
	if e.counted() {
		r.each, r.total = uint64(e.iterations()), uint64(e.iterations()*e.qps())
	}
	if e.sends() {
		r.cursors = make([]cursor, e.qps())
		if r.total <= mostForPeak && !e.NoPeak {
			r.postedAt, r.completedAt = make([]time.Duration, 0, r.total), make([]time.Duration, r.total)
		}
	}
	return r
}

func (r *bandwidthRun) step(now clock.Instant) (moved, done bool, err error) {
	before := r.completed + r.received
	if r.cursors != nil {
		err = r.send(now)
	}
	if err == nil && r.receives() {
		err = r.receive()
	}
	moved = r.completed+r.received != before
	return moved, moved && r.sentAll() && (r.received == r.total || !r.receives()), err
}

func (r *bandwidthRun) sentAll() bool { return r.completed == r.total || r.cursors == nil }

func (r *bandwidthRun) send(now clock.Instant) error {
	if !r.meter.running {
		r.meter.start(now)
		r.startedAt = now
		for i := range r.cursors {
			if err := r.refill(i, now); err != nil {
				return err
			}
		}
	}
	completions, err := r.poll(r.sendCQ, math.MaxUint64)
	if len(completions) > 0 {
		now = clock.Now() // a daemon works on while this step runs
	}
	for i := 0; err == nil && i < len(completions); i++ {
		index := int(completions[i].ID)
		c := &r.cursors[index]
		messages := min(r.batch, r.each-c.completed)
		c.completed += messages
		r.completed += messages
		r.meter.add(now, messages)
		if r.completedAt != nil {
			r.completedAt[r.completed-1] = time.Duration(now)
		}
		err = r.refill(index, now)
	}
	if err == nil && r.Pace.Rate != 0 {
		err = r.postDue(now)
	}
	return err
}

// refill fills a queue pair's send queue, unless the run is paced.
func (r *bandwidthRun) refill(index int, now clock.Instant) error {
	for c := &r.cursors[index]; r.Pace.Rate == 0 && r.hasRoom(c); {
		if err := r.postNext(index, now); err != nil {
			return err
		}
	}
	return nil
}

// postDue gives the queue pairs of a paced run a message each, in turn.
func (r *bandwidthRun) postDue(now clock.Instant) error {
	for due := r.Pace.due(now.Sub(r.startedAt), r.size, len(r.cursors)); r.paced < due; r.paced++ {
		index := int(r.paced % uint64(len(r.cursors)))
		if !r.hasRoom(&r.cursors[index]) {
			break
		}
		if err := r.postNext(index, now); err != nil {
			return err
		}
	}
	return nil
}

func (r *bandwidthRun) hasRoom(c *cursor) bool {
	return c.posted < r.each && c.posted-c.completed < r.depth
}

func (r *bandwidthRun) postNext(index int, now clock.Instant) error {
	var flags queue.SendFlags
	c := &r.cursors[index]
	c.posted++
	c.unsignalled++
	if c.unsignalled == r.batch || c.posted == r.each {
		flags, c.unsignalled = queue.Signaled, 0
	}
	if err := r.post(index, c.offset, r.size, flags); err != nil {
		return err
	}
	c.offset += r.stride
	if c.offset >= r.wrap {
		c.offset = 0
	}
	if r.postedAt != nil {
		r.postedAt = append(r.postedAt, time.Duration(now))
	}
	return nil
}

func (r *bandwidthRun) receive() error {
	messages, err := r.takeReceives(r.total - r.received)
	r.received += messages
	if messages > 0 && r.cursors == nil {
		now := clock.Now()
		r.meter.start(now)
		r.meter.add(now, messages)
	}
	return err
}

func (r *bandwidthRun) mayEndEarly() bool {
	return r.counted() && r.Connection != RC && r.sentAll()
}

func (r *bandwidthRun) result() Result {
	messages, elapsed := r.meter.read()
	result := bandwidthResult(r.size, messages, elapsed)
	if r.counted() && r.receives() {
		result.Lost = r.total - r.received
	}
	if r.completedAt != nil && r.completed == r.total {
		result.Bandwidth.PeakGbps = gbps(r.size, 1e3/shortestTimePerMessage(r.postedAt, r.completedAt))
	}
	return result
}
