package connmgr

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

const (
	// patternPeriod is where the counting words begin again.
	patternPeriod = 1 << 32
	// startsPerConnection leaves room for one start behind one that only awaits its ACKs.
	startsPerConnection = 2
)

var errClosed = errors.New("its QP was closed")

// connections are the open QPs of the 64-byte format. They implement policy.QPs, under the Manager's mutex.
type connections struct {
	manager *Manager
	open    map[bth.QPN]*connection
}

// connection is one open QP. Its goroutine runs its starts, and never takes the Manager's mutex.
type connection struct {
	manager *Manager
	peer    policy.Peer
	cq      rdma.CQ
	qp      *rdma.QP
	words   *rdma.Region
	starts  chan *generator
	cancel  context.CancelCauseFunc
	stopped chan struct{}

	asked      uint64 // bytes of all starts; the Manager's
	unfinished atomic.Int32
	activeAt   atomic.Int64

	// The goroutine's own.
	generated uint64 // bytes
	nextPSN   bth.PSN
	failure   error
}

func (s connections) Open(qpn bth.QPN, peer policy.Peer) bool {
	m := s.manager
	c := &connection{manager: m, peer: peer, nextPSN: peer.PSN, starts: make(chan *generator, startsPerConnection), stopped: make(chan struct{})}
	if err := c.reserve(qpn); err != nil {
		c.free()
		return false
	}
	c.touch()
	var ctx context.Context
	ctx, c.cancel = context.WithCancelCause(m.ctx)
	go c.run(ctx)
	s.open[qpn] = c
	m.journal.qp(zap.InfoLevel, "QP opened", &m.journal.counters.Opened, qpn, peer)
	return true
}

func (s connections) Start(qpn bth.QPN, sender netip.Addr, messages datagram.Messages) bool {
	c := s.open[qpn]
	if c.issuing() {
		return false
	}
	c.asked += uint64(messages.Length) * uint64(messages.Count)
	c.unfinished.Add(1)
	c.starts <- &generator{connection: c, messages: messages, job: s.manager.journal.queue(&job{record: Transfer{
		Sender: sender, Destination: c.peer.Destination, LocalQPN: qpn, RemoteQPN: c.peer.QPN,
		Length: messages.Length, Count: messages.Count, Operation: messages.Operation(),
	}})}
	return true
}

func (s connections) IdleSince(qpn bth.QPN) clock.Instant {
	c := s.open[qpn]
	if c.unfinished.Load() > 0 {
		return clock.Never
	}
	return clock.Instant(c.activeAt.Load())
}

func (s connections) Close(qpn bth.QPN, expired bool) {
	c, j := s.open[qpn], s.manager.journal
	c.close()
	delete(s.open, qpn)
	if expired {
		j.qp(zap.WarnLevel, "QP expired: its host left it idle and never closed it", &j.counters.Expired, qpn, c.peer)
	} else {
		j.qp(zap.InfoLevel, "QP closed", &j.counters.Closed, qpn, c.peer)
	}
}

func (c *connection) reserve(qpn bth.QPN) error {
	domain, err := c.manager.device.NewDomain()
	if err != nil {
		return err
	}
	if c.cq, err = c.manager.device.CreateCQ(postedWrites); err != nil {
		return err
	}
	if c.qp, err = domain.CreateQP(rdma.QPConfig{Number: qpn, SendCQ: c.cq, SendDepth: postedWrites, SignalAll: true, GoBackN: true}); err != nil {
		return err
	}
	c.words, err = domain.RegisterBacking(mr.Source{ReaderAt: pattern.Counting}, 0, patternPeriod+bth.MaxMessage, mr.LocalRead)
	return err
}

// free can fail only on a closed device, which has freed everything.
func (c *connection) free() {
	if c.qp != nil {
		_ = c.qp.Close()
	}
	if c.words != nil {
		_ = c.words.Close()
	}
	if c.cq != nil {
		_ = c.cq.Close()
	}
}

// close returns once the QP is silent and its number is free.
func (c *connection) close() {
	c.cancel(errClosed)
	close(c.starts)
	<-c.stopped
	c.free()
}

func (c *connection) touch() { c.activeAt.Store(int64(c.manager.device.TimeScale().Now())) }

// issuing goes by what was sent, since a host that has the last message may start again before its ACK is reaped.
func (c *connection) issuing() bool {
	if n := c.unfinished.Load(); n != 1 {
		return n >= startsPerConnection
	}
	status, err := c.qp.Status()
	return err != nil || status.SentBytes < c.asked
}

func (c *connection) run(ctx context.Context) {
	defer close(c.stopped)
	for g := range c.starts {
		err := g.run(ctx)
		c.touch()
		c.unfinished.Add(-1)
		c.manager.journal.end(g.job, err)
	}
}

// connect waits for the first start, so that an open is answered without resolving a neighbour.
func (c *connection) connect(ctx context.Context) error {
	if c.failure != nil {
		return fmt.Errorf("nothing was sent, since the QP has failed: close it and open another: %w", c.failure)
	}
	if c.qp.State() == queue.ReadyToSend {
		return nil
	}
	if err := c.qp.Modify(ctx, rdma.Attributes{State: queue.Reset}, rdma.SetState); err != nil {
		return err
	}
	a := rdma.Defaults()
	a.Access, a.Timeout, a.Retry = 0, AckTimeout, Retries
	a.Address, a.RemoteQPN, a.SendPSN = rdma.Address{Destination: c.peer.Destination, Source: c.peer.Source}, c.peer.QPN, c.nextPSN
	return c.qp.Connect(ctx, a)
}
