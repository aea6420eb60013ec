package qp

import (
	"errors"
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/queue"
)

var errMovedToError = errors.New("the queue pair was moved to ERR")

type transition struct{ from, to queue.State }

// rule lists a transition's attributes for RC; the other transports have subsets.
type rule struct{ required, optional Mask }

const (
	whileSending  = SetAccess | SetQKey | SetRNRTimer
	requesterMask = SetTimeout | SetRetry | SetRNRRetry | SetReadDepth
)

var rules = map[transition]rule{
	{queue.Reset, queue.Init}: {required: SetAccess | SetQKey},
	{queue.Init, queue.Init}:  {optional: SetAccess | SetQKey},
	{queue.Init, queue.ReadyToReceive}: {
		required: SetAddress | SetMTU | SetRemoteQPN | SetReceivePSN | SetServeDepth | SetRNRTimer,
		optional: SetAccess | SetQKey,
	},
	{queue.ReadyToReceive, queue.ReadyToSend}: {required: SetSendPSN | requesterMask, optional: whileSending},
	{queue.ReadyToSend, queue.ReadyToSend}:    {optional: whileSending},
	{queue.ReadyToSend, queue.SendDrained}:    {optional: SetNotifyDrain},
	{queue.SendDrained, queue.SendDrained}:    {optional: whileSending | requesterMask | SetAddress | SetServeDepth},
	{queue.SendDrained, queue.ReadyToSend}:    {optional: whileSending},
	{queue.SendError, queue.ReadyToSend}:      {optional: SetAccess | SetQKey},
}

func attributesOf(t bth.Transport) Mask {
	switch t {
	case bth.UD:
		return SetQKey | SetSendPSN | SetNotifyDrain
	case bth.UC:
		return SetAccess | SetAddress | SetMTU | SetRemoteQPN | SetReceivePSN | SetSendPSN | SetNotifyDrain
	default:
		return ^SetQKey
	}
}

// Required returns the attributes that a transport needs to go from one state to another.
func Required(t bth.Transport, from, to queue.State) Mask {
	return SetState | rules[transition{from, to}].required&attributesOf(t)
}

// Modify changes attributes and state together, or nothing. A UD queue pair takes the port's path MTU.
func (q *QP) Modify(changes *Attributes, mask Mask, portMTU bth.MTU) error {
	to := q.state
	if mask&SetState != 0 {
		to = changes.State
	}
	r, allowed := rules[transition{q.state, to}]
	if !allowed && to != queue.Reset && to != queue.Error {
		return fmt.Errorf("a queue pair cannot go from %v to %v", q.state, to)
	}
	known := attributesOf(q.Transport)
	if missing := r.required & known &^ mask; missing != 0 {
		return fmt.Errorf("going from %v to %v needs: %v", q.state, to, missing)
	}
	if extra := mask &^ SetState &^ ((r.required | r.optional) & known); extra != 0 {
		return fmt.Errorf("going from %v to %v on %v cannot set: %v", q.state, to, q.Transport, extra)
	}
	if q.state == queue.SendDrained && to == queue.SendDrained && !q.req.drained() {
		return errors.New("the send queue is still draining: wait for the drained event")
	}
	merged, err := q.attributes.merged(changes, mask)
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
func (q *QP) Attributes() Attributes {
	a := q.attributes
	a.State, a.SendPSN, a.ReceivePSN = q.state, psnOf(q.req.Highest), q.resp.expected
	return a
}

// MTU returns the path MTU.
func (q *QP) MTU() bth.MTU { return q.attributes.MTU }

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
		q.req.recovery.SetLimits(q.attributes.limits())
	}
	q.setState(to)
	q.checkDrained()
}

func (q *QP) checkDrained() {
	if q.state == queue.SendDrained && q.attributes.NotifyDrain && q.req.drained() {
		q.attributes.NotifyDrain = false
		q.report(Drained, nil)
	}
}

// reset empties both queues without completions.
func (q *QP) reset() {
	q.setState(queue.Reset)
	posted := q.Sends.Posted(q.req.oldest)
	q.Sends.Release(posted)
	q.req = requester{wqes: q.req.wqes, oldest: posted, cursor: posted, fetched: posted, posted: posted}
	q.resp.holding = false
	for i := 0; q.Receives.Shared == 0 && i < q.Receives.Queue.Depth() && q.holdReceive(); i++ {
		q.resp.holding = false
	}
	q.engine.Keys.Abandon(uint32(q.Number))
	q.resp = responder{}
	q.attributes, q.failure, q.lostCQ, q.established, q.news = Attributes{}, nil, false, false, 0
}

// Fail moves the queue pair to ERR for a reason outside the transport, such as a lost address. The
// oldest send request completes with a general error and the rest are flushed.
func (q *QP) Fail(cause error) {
	if q.state == queue.Error {
		return
	}
	q.failure = cause
	q.report(Fatal, cause)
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
	q.resp.silence()
	q.flushSends()
	q.flushReceives()
	if q.Receives.Shared != 0 {
		q.report(LastReceive, nil)
	}
}

func (q *QP) flushSends() {
	r := &q.req
	// The bound keeps a producer that refills the ring from holding the loop.
	for posted := q.Sends.Posted(r.oldest); r.oldest != r.fetched || int32(posted-r.oldest) > 0 && q.fetch(); {
		q.completeOldest(queue.Flushed)
	}
	r.abandon()
}

func (q *QP) flushReceives() {
	for range q.Receives.Queue.Depth() + 1 {
		if !q.resp.holding && (q.Receives.Shared != 0 || !q.holdReceive()) {
			return
		}
		q.completeReceive(&queue.Completion{Kind: queue.KindReceive, Status: queue.Flushed}, false)
	}
}
