package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/queue"
)

// Wants is what a queue pair asks of the scheduler, and what it has to tell it.
type Wants uint32

// The first are true for as long as they are set, and each names the call that it asks for.
const (
	WantsAck     Wants = 1 << iota // Acknowledge
	WantsAnswer                    // Answer
	WantsRequest                   // Request, with a turn for packets that carry data
	WantsFetch                     // Request, with a turn for READs and atomics
	// AckIsSequenceNak qualifies WantsAck.
	AckIsSequenceNak
	// Failed says that the queue pair has left normal service. It only flushes.
	Failed

	// The rest are told once.

	FlightChanged    // InFlight or Deadline may have
	WantsReview      // a response may let the requester go on: call Wants, at the latest after this batch
	WantsRepair      // the next request mends a gap that holds up all the rest, and should not wait for its turn
	AnswerOverdue    // the peer has asked twice for the next response, and will give up if that waits for its turn
	ExecutedKept     // requests took effect that had arrived before
	TimedOut         // the peer was silent for the ACK time-out
	AnswersLost      // the peer keeps asking for the same READ response
	WatchedDelivered // the packets given to Watch were acknowledged with no repeat
	WatchedRepeated  // or only after one
	// The same for the responses given to WatchAnswers.
	WatchedAnswersDelivered
	WatchedAnswersRepeated
)

// Wants is for after anything that happens to a queue pair outside this package, such as a doorbell.
func (q *QP) Wants() Wants { return q.responderWants() | q.requesterWants() | FlightChanged }

// responderWants does not touch the send queue, whose cache lines are the program's.
func (q *QP) responderWants() Wants {
	r, wants := &q.resp, q.news
	q.news = 0
	switch {
	case r.dueCount > 0:
		wants |= WantsAnswer
	case r.ackDue && r.ack.Syndrome == bth.NakSequence:
		wants |= WantsAck | AckIsSequenceNak
	case r.ackDue:
		wants |= WantsAck
	}
	if q.failure != nil {
		wants |= Failed | FlightChanged
	}
	return wants
}

func (q *QP) requesterWants() Wants {
	r := &q.req
	var op queue.Op
	switch {
	case !q.sending():
		if q.state >= queue.SendError && r.oldest != q.Sends.Posted(r.oldest) || q.state == queue.Error && q.hasOwnReceives() {
			return WantsRequest
		}
		return 0
	case r.mending():
		return needOf(r.at(r.oldest).Op)
	case r.cursor != r.fetched:
		op = r.at(r.cursor).Op
	case r.fetched != q.Sends.Posted(r.oldest):
		op = q.Sends.Request(r.fetched).Op
	default:
		return 0
	}
	if q.Transport == bth.RC && r.Count() >= q.window() {
		return 0
	}
	return needOf(op)
}

func (q *QP) hasOwnReceives() bool { return q.Receives.Shared == 0 && q.Receives.Queue.Len() > 0 }
