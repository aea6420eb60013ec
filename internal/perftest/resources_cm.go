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
func (e *resources) connectOverCM(ctx context.Context) error {
	e.undo.add(func() error { return disconnect(e.conns...) })
	options := ibcm.Defaults()
	options.Transport, options.MTU, options.TrafficClass = e.Connection.transport(), e.mtu, e.TrafficClass
	options.AckTimeout, options.HasAckTimeout = e.AckTimeout, true
	options.MaxRdAtomic, options.Retry = uint8(e.outstanding()), e.retries()
	connect := e.acceptQP
	if e.client() {
		connect = e.dialQP
	}
	for i := range e.pairs {
		if err := connect(ctx, &e.pairs[i], options); err != nil {
			return fmt.Errorf("connect queue pair %d of %d: %w", i+1, len(e.pairs), err)
		}
	}
	if e.Connection != UD {
		e.mtu = e.conns[0].Attributes.MTU // the client's choice, whatever the opening agreed
	}
	return e.connector.stopListening()
}

func (e *resources) dialQP(ctx context.Context, pair *queuePair, options ibcm.Options) error {
	conn, err := e.connector.redial(ctx, pair.qp, options)
	if err != nil {
		return err
	}
	e.conns = append(e.conns, conn)
	if e.Connection != UD {
		return nil
	}
	a := conn.Attributes
	if err := e.addressQP(ctx, pair, a.Address, a.RemoteQPN, a.QKey); err != nil || !e.receives() {
		return err
	}
	introduction := pair.request
	introduction.Op, introduction.Flags, introduction.Immediate = queue.OpSendImm, queue.Signaled, uint32(pair.qp.Number())
	if err := pair.qp.PostSend(&introduction, e.region.Segment(pair.source, introductionSize)); err != nil {
		return err
	}
	_, err = e.awaitIntroduction(ctx, e.sendCQ)
	return err
}

func (e *resources) acceptQP(ctx context.Context, pair *queuePair, options ibcm.Options) error {
	introduced := e.Connection == UD && e.sends()
	if introduced {
		if err := ibcm.Prepare(ctx, pair.qp, bth.UD); err != nil {
			return err
		}
		if err := pair.qp.PostRecv(0, e.region.Segment(pair.target, rdma.GRHSize+introductionSize)); err != nil {
			return err
		}
	}
	conn, err := e.connector.accept(ctx, pair.qp, options)
	if err != nil {
		return err
	}
	e.conns = append(e.conns, conn)
	if !introduced {
		return nil
	}
	introduction, err := e.awaitIntroduction(ctx, e.receiveCQ)
	if err != nil {
		return err
	}
	return e.addressQP(ctx, pair, conn.Attributes.Address, bth.QPN(introduction.Immediate), ibcm.DatagramQKey)
}

func (e *resources) awaitIntroduction(ctx context.Context, cq rdma.CQ) (queue.Completion, error) {
	ctx, cancel := context.WithTimeout(ctx, e.TimeScale.Stretch(StepTimeout))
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
func (e *resources) flushedOverCM(err error) bool {
	failure, ok := errors.AsType[completionError](err)
	return ok && e.RDMACM && failure.status == queue.Flushed
}

// disconnected reports whether the peer's disconnection is the cause of a failure. It may wait.
func (e *resources) disconnected(err error) bool {
	failure, ok := errors.AsType[completionError](err)
	if !ok || !e.RDMACM {
		return false
	}
	select {
	case <-e.conns[failure.index].Done():
		return true
	case <-time.After(LingerTimeout):
		return false
	}
}
