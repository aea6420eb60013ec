package connmgr

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// checksPerStall is how often, within the stall limit, a transfer's progress is read.
const checksPerStall = 50

// writer sends one transfer as consecutive WRITEs, on a connected queue pair.
type writer struct {
	worker *worker
	job    *job
	region *rdma.Region
	before rdma.QPStatus

	length, message   uint64
	posted, completed uint64 // bytes
	outstanding       int    // WRITEs

	// As of the last measure.
	acked     uint64 // packets
	sentBytes uint64
}

// packetsIn returns how many packets carry the transfer's first bytes.
func (w *writer) packetsIn(bytes uint64) uint64 {
	mtu := uint64(w.before.MTU)
	return bytes/w.message*uint64(w.before.MTU.Packets(uint32(w.message))) + (bytes%w.message+mtu-1)/mtu
}

func (w *writer) write(ctx context.Context) error {
	limit := w.worker.manager.stallLimit
	for movedAt := time.Now(); w.completed < w.length; {
		acked := w.acked
		turn, cancel := context.WithTimeout(ctx, min(limit, StallLimit)/checksPerStall)
		err := w.pump(turn)
		cancel()
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		if err := w.measure(); err != nil {
			return err
		}
		if w.acked > acked {
			movedAt = time.Now()
		} else if time.Since(movedAt) >= limit {
			return w.stalled(limit)
		}
	}
	return nil
}

// pump posts and reaps until the transfer is complete or ctx ends.
func (w *writer) pump(ctx context.Context) error {
	var completions [postedWrites]queue.Completion
	for w.completed < w.length && ctx.Err() == nil {
		for w.posted < w.length && w.outstanding < postedWrites {
			if err := w.post(); err != nil {
				return err
			}
		}
		n, err := w.worker.cq.Wait(ctx, completions[:])
		if err != nil {
			return err
		}
		for _, c := range completions[:n] {
			if c.Status != queue.Success {
				return w.worker.qp.Err()
			}
			w.completed, w.outstanding = c.ID, w.outstanding-1
		}
	}
	if w.completed == w.length {
		return nil
	}
	return ctx.Err()
}

func (w *writer) post() error {
	size := min(w.message, w.length-w.posted)
	request := queue.Send{ID: w.posted + size, Op: queue.OpWrite, RemoteAddr: w.job.RemoteAddr() + w.posted, RKey: w.job.QP.RKey}
	if request.ID == w.length && w.job.Transfer.WithImmediate {
		request.Op, request.Immediate = queue.OpWriteImm, datagram.Immediate
	}
	if err := w.worker.qp.PostSend(&request, queue.Segment{Addr: w.posted, Length: uint32(size), Key: w.region.Key}); err != nil {
		return err
	}
	w.posted, w.outstanding = request.ID, w.outstanding+1
	return nil
}

// measure reads the queue pair's counts into the transfer's record.
func (w *writer) measure() error {
	now, err := w.worker.qp.Status()
	if err != nil {
		return err
	}
	w.acked, w.sentBytes = now.AckedPackets-w.before.AckedPackets, now.SentBytes-w.before.SentBytes
	perMessage := w.packetsIn(w.message)
	w.job.record.Bytes = min(w.acked/perMessage*w.message+w.acked%perMessage*uint64(now.MTU), w.length)
	w.job.record.Retransmitted = now.RetransmittedPackets - w.before.RetransmittedPackets
	w.worker.manager.journal.progress(w.job)
	return nil
}

func (w *writer) stalled(limit time.Duration) error {
	if w.job.Transfer.WithImmediate && w.sentBytes == w.length {
		return fmt.Errorf("no progress for %v: the peer must post a receive for the immediate", limit)
	}
	return fmt.Errorf("no progress for %v", limit)
}

// explain adds what to check to the transport's word for a failure.
func (w *writer) explain(cause error) error {
	var failure *qp.RequestFailure
	if !errors.As(cause, &failure) {
		return cause
	}
	t := w.job
	refusedFirst := w.acked == w.packetsIn(w.completed)
	switch size := min(w.message, w.length-w.completed); {
	case failure.Status == queue.RemoteInvalidRequest && refusedFirst && size > uint64(bth.MinMTU):
		return fmt.Errorf("%w: the peer refused a WRITE's first packet, as it does when its path MTU is not our %d: "+
			"set --mtu to the peer's, and check that its QP allows remote writes", cause, w.before.MTU)
	case failure.Status == queue.RemoteAccessError:
		return fmt.Errorf("%w: check that r_key %#x allows writing %d bytes at %#x", cause, t.QP.RKey, w.length, t.RemoteAddr())
	case failure.Status == queue.RetryExceeded && t.reusesPSNs:
		return fmt.Errorf("%w; %w", cause, errReusedPSNs)
	case failure.Status == queue.RetryExceeded && w.acked == 0:
		return fmt.Errorf("%w: nothing was acknowledged: check that QP %d on %v expects PSN %d, and is connected to our QP %d",
			cause, t.QP.RemoteQPN, t.Destination, t.record.FirstPSN, t.QP.LocalQPN)
	}
	return cause
}
