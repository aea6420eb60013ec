package qp

import (
	"errors"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/recovery"
)

var errMovedToError = errors.New("the queue pair was moved to ERR")

// Modify changes attributes and state together, or nothing. A UD queue pair takes the port's path MTU.
func (q *QP) Modify(changes *rdma.Attributes, mask rdma.Mask, portMTU bth.MTU) error {
	to := q.state
	if mask&rdma.SetState != 0 {
		to = changes.State
	}
	if err := rdma.CheckTransition(q.Transport, q.state, to, mask); err != nil {
		return err
	}
	if q.state == queue.SendDrained && to == queue.SendDrained && !q.req.drained() {
		return errors.New("the send queue is still draining: wait for the drained event")
	}
	merged, err := q.attributes.Merged(changes, mask)
	if err != nil {
		return err
	}
	if q.Transport == bth.UD {
		merged.MTU = portMTU
	}
	q.attributes = merged
	q.enter(to)
	return nil
}

// Attributes returns the settings, with the next PSN to send and the next one expected.
func (q *QP) Attributes() rdma.Attributes {
	a := q.attributes
	a.State, a.SendPSN, a.ReceivePSN = q.state, psnOf(q.req.Highest), q.resp.expected
	return a
}

// MTU returns the path MTU.
func (q *QP) MTU() bth.MTU { return q.attributes.MTU }

func limitsOf(a *rdma.Attributes) recovery.Limits {
	limits := recovery.Limits{Retries: a.Retry, RNRRetries: int8(a.RNRRetry)}
	if a.Timeout != 0 {
		limits.AckTimeout = 4096 * time.Nanosecond << a.Timeout
	}
	if a.RNRRetry == rdma.RetryForever {
		limits.RNRRetries = -1
	}
	return limits
}

func (q *QP) setState(s queue.State) {
	q.state = s
	q.Sends.SetState(s)
}

func (q *QP) enter(to queue.State) {
	from := q.state
	if (to == queue.Reset || to == queue.Error) && q.resp.unanswered == 0 {
		// The program may have seen a message whose ACK is still waiting, and the sender would fail without it.
		q.sendAck()
	}
	switch {
	case to == queue.Reset:
		q.reset()
	case to == queue.Error:
		q.enterError(errMovedToError)
	case to == queue.ReadyToReceive:
		q.resp.start(q.attributes.ReceivePSN)
	case to == queue.ReadyToSend && from == queue.ReadyToReceive:
		q.req.start(&q.attributes)
	case to == queue.ReadyToSend && from == queue.SendError:
		q.flushSends()
		q.failure = nil
	case to == queue.SendDrained && from == queue.SendDrained:
		q.req.recovery.SetLimits(limitsOf(&q.attributes))
	}
	q.setState(to)
	q.checkDrained()
}

func (q *QP) checkDrained() {
	if q.state == queue.SendDrained && q.attributes.NotifyDrain && q.req.drained() {
		q.attributes.NotifyDrain = false
		q.report(rdma.Drained, nil)
	}
}

// reset empties both queues without completions.
func (q *QP) reset() {
	q.setState(queue.Reset)
	posted := q.Sends.Posted(q.req.oldest)
	q.Sends.Release(posted)
	q.abandon()
	q.silence()
	q.req = requester{wqes: q.req.wqes, oldest: posted, cursor: posted, fetched: posted, posted: posted}
	q.resp.holding = false
	for i := 0; q.Receives.Shared == 0 && i < q.Receives.Queue.Depth() && q.holdReceive(); i++ {
		q.resp.holding = false
	}
	q.engine.Keys.Abandon(uint32(q.Number))
	q.resp = responder{}
	q.SetPeer(q.peer)
	q.attributes, q.failure, q.lostCQ, q.established, q.news = rdma.Attributes{}, nil, false, false, 0
}

// Fail moves the queue pair to ERR for a reason outside the transport, such as a lost address. The
// oldest send request completes with a general error and the rest are flushed.
func (q *QP) Fail(cause error) {
	if q.state == queue.Error {
		return
	}
	q.failure = cause
	q.report(rdma.Fatal, cause)
	q.setState(queue.Error)
	if r := &q.req; r.oldest != r.fetched || q.fetch() {
		q.completeOldest(queue.GeneralError)
	}
	q.stop()
}

func (q *QP) enterError(cause error) {
	if q.state == queue.Error {
		return
	}
	if q.failure == nil {
		q.failure = cause
	}
	q.setState(queue.Error)
	q.stop()
}

// stop ends all work of a queue pair that has just entered ERR.
func (q *QP) stop() {
	q.silence()
	q.flushSends()
	q.flushReceives()
	if q.Receives.Shared != 0 {
		q.report(rdma.LastReceive, nil)
	}
}

func (q *QP) flushSends() {
	r := &q.req
	// The bound keeps a producer that refills the ring from holding the loop.
	for posted := q.Sends.Posted(r.oldest); r.oldest != r.fetched || int32(posted-r.oldest) > 0 && q.fetch(); {
		q.completeOldest(queue.Flushed)
	}
	q.abandon()
}

func (q *QP) flushReceives() {
	for range q.Receives.Queue.Depth() + 1 {
		if !q.resp.holding && (q.Receives.Shared != 0 || !q.holdReceive()) {
			return
		}
		q.completeReceive(&queue.Completion{Kind: queue.KindReceive, Status: queue.Flushed}, false)
	}
}
