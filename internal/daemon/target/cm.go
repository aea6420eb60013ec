package target

import (
	"context"
	"errors"

	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/perftest"
)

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
		c := t.add(request.Remote.Addr(), request.Local.Addr())
		if c == nil {
			_ = request.Reject(nil) // the peer may have given up
			continue
		}
		t.workers.Go(func() {
			outcome, err := perftest.ServeCM(c.ctx, t.device, c, request)
			t.finish(c, outcome, err)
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

// ExpectRequests sends the host's requests to the caller until it is done.
func (c *client) ExpectRequests() (_ <-chan *ibcm.Request, done func(), err error) {
	t, host := c.target, c.remote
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
