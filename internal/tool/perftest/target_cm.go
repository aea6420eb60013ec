package perftest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/roced/roced/internal/ibcm"
)

// With -R or -z a client has no TCP connection: it reaches the target through the connection manager.

// acceptCM takes each request for a new client's, unless a client on that host is connecting its queue pairs.
func (t *Target) acceptCM(listener *ibcm.Listener) {
	for {
		request, err := listener.Next(context.Background())
		if err != nil {
			return
		}
		if t.handOver(request) {
			continue
		}
		s := t.seat(request.Remote.Addr(), request.Local.Addr())
		if s == nil {
			_ = request.Reject(nil) // the peer may have given up
			continue
		}
		t.workers.Go(func() {
			v := &visit{seat: s, overCM: true}
			t.leave(v, v.serveCM(request))
		})
	}
}

func (t *Target) handOver(request *ibcm.Request) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	requests := t.connecting[request.Remote.Addr()]
	if requests == nil {
		return false
	}
	select {
	case requests <- request:
	default:
		_ = request.Reject(nil) // the peer may have given up
	}
	return true
}

// expectRequests sends a host's requests to the caller until it is done.
func (t *Target) expectRequests(host netip.Addr) (_ <-chan *ibcm.Request, done func(), err error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.connecting[host] != nil {
		return nil, nil, errors.New("another -R client on its host is connecting, and their requests look alike: start one after the other")
	}
	requests := make(chan *ibcm.Request, ibcm.MaxBacklog)
	t.connecting[host] = requests
	return requests, func() {
		t.mutex.Lock()
		delete(t.connecting, host)
		t.mutex.Unlock()
		for range len(requests) {
			_ = (<-requests).Reject(nil) // the peer may have given up
		}
	}, nil
}

// openMessages accepts a client's first connection, and makes it the visit's channel.
func (v *visit) openMessages(request *ibcm.Request) error {
	m, err := openMessages(v.ctx, v.target.device, &v.undo)
	if err != nil {
		return errors.Join(err, request.Reject(nil))
	}
	conn, err := v.accept(request, m.qp)
	if err != nil {
		return err
	}
	v.channel = m.start(conn, false, &v.undo)
	context.AfterFunc(v.ctx, func() { v.channel.conn.Close() }) // so that an evicted client holds no write up
	return nil
}

func (v *visit) serveCM(request *ibcm.Request) (err error) {
	if err := v.openMessages(request); err != nil {
		return err
	}
	defer func() {
		if err != nil && v.ctx.Err() == nil {
			v.channel.breakOff()
		}
	}()
	if err := v.begin(); err != nil {
		return err
	}
	v.codec = binaryKeys(v.peerVersion)
	first, err := v.hear()
	if err != nil {
		return err
	}
	if first.qpn != 0 { // -z: only the messages go through the connection manager
		err = v.meetLanes(first)
	} else if err = v.acceptLanes(); err == nil {
		err = v.swapKeys(slices.Concat(v.lanes, v.lanes, v.lanes[:1])...)
	}
	if err != nil {
		return err
	}
	return v.attend()
}

// acceptLanes answers the empty keys that the client sends before its connections, takes those, and answers
// the empty keys after them.
func (v *visit) acceptLanes() error {
	requests, done, err := v.target.expectRequests(v.remote)
	if err != nil {
		return err
	}
	defer done()
	if err := v.tell(keys{}); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(v.ctx)
	spoken := make(chan struct{})
	go func() {
		defer close(spoken)
		_ = v.channel.peek(ctx, 1, 0) // the read that follows meets any error again
	}()
	defer func() { cancel(); <-spoken }()
	for {
		select {
		case request := <-requests:
			if err := v.acceptLane(request); err != nil {
				return err
			}
		case <-time.After(StepTimeout):
			return fmt.Errorf("it made no connection for %v", StepTimeout)
		case <-spoken:
			if len(v.lanes) == 0 {
				return fmt.Errorf("it connected no RC queue pair, and %w", errOtherTest)
			}
			return v.swapKeys(targetLane{})
		}
	}
}

func (v *visit) acceptLane(request *ibcm.Request) error {
	if err := v.addLane(request.Local.Addr()); err != nil {
		return errors.Join(err, request.Reject(nil))
	}
	_, err := v.accept(request, v.lanes[len(v.lanes)-1].qp)
	return err
}

func (v *visit) accept(request *ibcm.Request, q ibcm.QP) (*ibcm.Conn, error) {
	ctx, cancel := context.WithTimeout(v.ctx, StepTimeout)
	defer cancel()
	conn, err := request.Accept(ctx, q, ibcm.Defaults())
	if err == nil {
		v.undo.add(func() error { conn.Close(); return nil })
	}
	return conn, err
}
