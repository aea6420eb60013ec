package perftest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/rdma"
)

// With -R or -z a client has no TCP connection: it reaches the target through the connection manager.

// ServeCM is ServeTCP for such a client's first connection request.
func ServeCM(ctx context.Context, d rdma.Device, client Client, request *ibcm.Request) (Outcome, error) {
	e := &passiveEnd{ctx: ctx, device: d, account: client, scale: scaleOf(d), local: request.Local.Addr()}
	return e.finish(e.serveCM(request))
}

func (e *passiveEnd) serveCM(request *ibcm.Request) error {
	m, err := openMessages(e.ctx, e.device, &e.undo)
	if err != nil {
		return errors.Join(err, request.Reject(nil))
	}
	conn, err := e.accept(request, m.qp)
	if err != nil {
		return err
	}
	e.channel = m.start(conn, false, &e.undo)
	context.AfterFunc(e.ctx, func() { e.channel.conn.Close() }) // so that an evicted client holds no write up
	err = e.serve(true)
	if err != nil && e.ctx.Err() == nil {
		e.channel.breakOff()
	}
	return err
}

// acceptQPs answers the empty keys that the client sends before its connections, takes those, and answers
// the empty keys after them.
func (e *passiveEnd) acceptQPs() error {
	requests, done, err := e.account.ExpectRequests()
	if err != nil {
		return err
	}
	defer done()
	if err := e.writeKeys(keys{}); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(e.ctx)
	spoken := make(chan struct{})
	go func() {
		defer close(spoken)
		_ = e.channel.peek(ctx, 1, 0) // the read that follows meets any error again
	}()
	defer func() { cancel(); <-spoken }()
	for {
		select {
		case request := <-requests:
			if err := e.addQP(request.Local.Addr()); err != nil {
				return errors.Join(err, request.Reject(nil))
			}
			if _, err := e.accept(request, e.pairs[len(e.pairs)-1].qp); err != nil {
				return err
			}
		case <-time.After(e.scale.Stretch(StepTimeout)):
			return fmt.Errorf("it made no connection for %v", e.scale.Stretch(StepTimeout))
		case <-spoken:
			if len(e.pairs) == 0 {
				return fmt.Errorf("it connected no RC queue pair, and %w", errOtherTest)
			}
			return e.swapKeys(passiveQP{})
		}
	}
}

func (e *passiveEnd) accept(request *ibcm.Request, q ibcm.QP) (*ibcm.Conn, error) {
	ctx, cancel := context.WithTimeout(e.ctx, e.scale.Stretch(StepTimeout))
	defer cancel()
	conn, err := request.Accept(ctx, q, ibcm.Defaults())
	if err == nil {
		e.undo.add(func() error { conn.Close(); return nil })
	}
	return conn, err
}
