package perftest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// introductionSize is that of the SEND with which a UD client of -R names its queue pair, if it needs answers.
const introductionSize = 4

// connectOverCM has the connection manager connect each queue pair, for -R.
func (e *endpoint) connectOverCM(ctx context.Context) error {
	e.undo.add(func() error { return disconnect(e.conns...) })
	options := ibcm.Defaults()
	options.Transport, options.MTU, options.TrafficClass = e.Connection.transport(), e.mtu, e.TrafficClass
	options.AckTimeout, options.HasAckTimeout = e.AckTimeout, true
	options.MaxRdAtomic, options.Retry = uint8(e.outstanding()), e.retries()
	connect := e.acceptLane
	if e.client() {
		connect = e.dialLane
	}
	for i := range e.lanes {
		if err := connect(ctx, &e.lanes[i], options); err != nil {
			return fmt.Errorf("connect queue pair %d of %d: %w", i+1, len(e.lanes), err)
		}
	}
	if e.Connection != UD {
		e.mtu = e.conns[0].Attributes.MTU // the client's choice, whatever the opening agreed
	}
	return e.connector.stopListening()
}

func (e *endpoint) dialLane(ctx context.Context, l *lane, options ibcm.Options) error {
	conn, err := e.connector.redial(ctx, l.qp, options)
	if err != nil {
		return err
	}
	e.conns = append(e.conns, conn)
	if e.Connection != UD {
		return nil
	}
	a := conn.Attributes
	if err := e.addressLane(ctx, l, a.Address, a.RemoteQPN, a.QKey); err != nil || !e.receives() {
		return err
	}
	introduction := l.request
	introduction.Op, introduction.Flags, introduction.Immediate = queue.OpSendImm, queue.Signaled, uint32(l.qp.Number())
	if err := l.qp.PostSend(&introduction, e.region.Segment(l.source, introductionSize)); err != nil {
		return err
	}
	_, err = awaitIntroduction(ctx, e.sendCQ)
	return err
}

func (e *endpoint) acceptLane(ctx context.Context, l *lane, options ibcm.Options) error {
	introduced := e.Connection == UD && e.sends()
	if introduced {
		if err := ibcm.Prepare(ctx, l.qp, bth.UD); err != nil {
			return err
		}
		if err := l.qp.PostRecv(0, e.region.Segment(l.target, rdma.GRHSize+introductionSize)); err != nil {
			return err
		}
	}
	conn, err := e.connector.accept(ctx, l.qp, options)
	if err != nil {
		return err
	}
	e.conns = append(e.conns, conn)
	if !introduced {
		return nil
	}
	introduction, err := awaitIntroduction(ctx, e.receiveCQ)
	if err != nil {
		return err
	}
	return e.addressLane(ctx, l, conn.Attributes.Address, bth.QPN(introduction.Immediate), ibcm.DatagramQKey)
}

func awaitIntroduction(ctx context.Context, cq rdma.CQ) (queue.Completion, error) {
	ctx, cancel := context.WithTimeout(ctx, StepTimeout)
	defer cancel()
	var completions [1]queue.Completion
	_, err := cq.Wait(ctx, completions[:])
	if status := completions[0].Status; err == nil && status != queue.Success {
		err = errors.New(status.String())
	}
	if err != nil {
		err = fmt.Errorf("wait for the datagram that names the client's queue pair: %w (%s)", err, sameFlags)
	}
	return completions[0], err
}

// flushedOverCM reports whether a failure may be the peer's disconnection, which flushes the queue pair.
func (e *endpoint) flushedOverCM(err error) bool {
	failure, ok := errors.AsType[laneFailure](err)
	return ok && e.RDMACM && failure.status == queue.Flushed
}

// disconnected reports whether the peer's disconnection is the cause of a failure. It may wait.
func (e *endpoint) disconnected(err error) bool {
	failure, ok := errors.AsType[laneFailure](err)
	if !ok || !e.RDMACM {
		return false
	}
	select {
	case <-e.conns[failure.lane].Done():
		return true
	case <-time.After(LingerTimeout):
		return false
	}
}
