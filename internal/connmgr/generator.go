package connmgr

import (
	"cmp"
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

// GapClock is the rate, in hertz, of the cycles that a gap counts: that of a 100G Ethernet core.
const GapClock = 322_265_625

// generator sends the messages of one 64-byte start.
type generator struct {
	*connection
	job      *job
	messages datagram.Messages
	before   rdma.QPStatus

	gap               time.Duration
	due               time.Time // of the next message
	posted, completed uint32
	acked             uint64 // packets, as of the last measure
}

func (g *generator) run(ctx context.Context) (err error) {
	g.job.record.Began, g.job.record.FirstPSN = time.Now(), g.nextPSN
	g.manager.journal.progress(g.job)
	if g.messages.Count == 0 {
		return nil
	}
	if g.messages.Length > bth.MaxMessage {
		g.failure = fmt.Errorf("length is %d, and a message holds at most 2 GiB: ask for more and shorter ones", g.messages.Length)
		return g.failure
	}
	if err := cmp.Or(ctx.Err(), g.connect(ctx)); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	if g.before, err = g.qp.Status(); err != nil {
		return err
	}
	if err = g.generate(ctx); err != nil {
		err = g.fail(cmp.Or(context.Cause(ctx), err))
	}
	g.nextPSN = g.nextPSN.Add(uint32(g.acked))
	return err
}

func (g *generator) generate(ctx context.Context) error {
	limit := g.manager.stallLimit
	g.gap = g.manager.device.TimeScale().Stretch(time.Duration(g.messages.Gap) * time.Second / GapClock)
	g.due = time.Now().Add(g.gap)
	for movedAt := time.Now(); g.completed < g.messages.Count; {
		acked := g.acked
		if err := g.pump(ctx, time.Now().Add(min(limit, StallLimit)/checksPerStall)); err != nil {
			return err
		}
		if err := g.measure(); err != nil {
			return err
		}
		if g.acked > acked || g.posted == g.completed {
			movedAt = time.Now()
		} else if time.Since(movedAt) >= limit {
			return fmt.Errorf("no progress for %v: the peer must post a receive for each SEND and each immediate", limit)
		}
	}
	return nil
}

// pump posts and reaps until every message is complete or the turn is over.
func (g *generator) pump(ctx context.Context, over time.Time) error {
	var completions [postedWrites]queue.Completion
	for now := time.Now(); g.completed < g.messages.Count && now.Before(over); now = time.Now() {
		for g.hasRoom() && !now.Before(g.due) {
			if err := g.post(); err != nil {
				return err
			}
		}
		wake := over
		if !g.hasRoom() {
			g.due = now.Add(g.gap) // a slow peer earns no burst
		} else if g.due.Before(over) {
			wake = g.due
		}
		turn, cancel := context.WithDeadline(ctx, wake)
		n, err := g.cq.Wait(turn, completions[:])
		cancel()
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		for _, c := range completions[:n] {
			if c.Status != queue.Success {
				return g.qp.Err()
			}
			g.completed++
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (g *generator) hasRoom() bool {
	return g.posted < g.messages.Count && g.posted-g.completed < postedWrites
}

func (g *generator) post() error {
	m := g.messages
	request := queue.Send{Op: operation(m), RemoteAddr: g.peer.BaseAddr + m.Offset(g.posted), RKey: g.peer.RKey}
	if m.WithImmediate {
		request.Immediate, request.Flags = datagram.Immediate64, queue.Solicited
	}
	if err := g.qp.PostSend(&request, queue.Segment{Addr: g.generated % patternPeriod, Length: m.Length, Key: g.words.Key}); err != nil {
		return err
	}
	g.posted++
	g.generated += uint64(m.Length)
	g.due = g.due.Add(g.gap)
	return nil
}

func operation(m datagram.Messages) queue.Op {
	switch {
	case m.Write && m.WithImmediate:
		return queue.OpWriteImm
	case m.Write:
		return queue.OpWrite
	case m.WithImmediate:
		return queue.OpSendImm
	}
	return queue.OpSend
}

func (g *generator) packetsPerMessage() uint64 {
	return uint64(g.before.MTU.Packets(g.messages.Length))
}

// measure reads the queue pair's counts into the transfer's record.
func (g *generator) measure() error {
	now, err := g.qp.Status()
	if err != nil {
		return err
	}
	g.acked = now.AckedPackets - g.before.AckedPackets
	each := g.packetsPerMessage()
	g.job.record.Bytes = g.acked/each*uint64(g.messages.Length) + g.acked%each*uint64(now.MTU)
	g.job.record.Retransmitted = now.RetransmittedPackets - g.before.RetransmittedPackets
	g.manager.journal.progress(g.job)
	return nil
}

// fail stops the queue pair, and explains why the transfer ended.
func (g *generator) fail(cause error) error {
	if err := errors.Join(g.qp.Modify(context.Background(), rdma.Attributes{State: queue.Error}, rdma.SetState), g.measure()); err != nil {
		cause = errors.Join(cause, err)
	}
	g.failure = g.explain(cause)
	if g.acked == g.packetsPerMessage()*uint64(g.messages.Count) {
		return nil // the close came on the heels of the last ACK
	}
	return g.failure
}

// explain adds what to check to the transport's word for a failure.
func (g *generator) explain(cause error) error {
	failure, ok := errors.AsType[*qp.RequestFailure](cause)
	switch m := g.messages; {
	case !ok:
		return cause
	case failure.Status == queue.RemoteInvalidRequest:
		return fmt.Errorf("%w: check that the peer takes a %s of %d bytes, and that its path MTU is our %d (--mtu)", cause, m.Operation(), m.Length, g.before.MTU)
	case failure.Status == queue.RemoteAccessError:
		return fmt.Errorf("%w: check that r_key %#x allows writing %d bytes at %#x", cause, g.peer.RKey, m.Length, g.peer.BaseAddr+m.Offset(g.completed))
	case failure.Status == queue.RetryExceeded && g.acked == 0:
		return fmt.Errorf("%w: nothing was acknowledged: check that QP %d on %v expects PSN %d, and is connected to our QP %d",
			cause, g.peer.QPN, g.peer.Destination, g.job.record.FirstPSN, g.job.record.LocalQPN)
	}
	return cause
}
