package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/queue"
)

// Wants is what a queue pair asks of the scheduler, and what it has to tell it.
type Wants uint16

// The first are true for as long as they are set, and each names the call that it asks for.
const (
	WantsAck     Wants = 1 << iota // Acknowledge
	WantsAnswer                    // Answer
	WantsRequest                   // Request
	// AckIsSequenceNak qualifies WantsAck.
	AckIsSequenceNak
	// Failed says that the queue pair has left normal service. It only flushes.
	Failed

	// The rest are told once.

	FlightChanged    // InFlight or Deadline may have
	TimedOut         // the peer was silent for the ACK time-out
	AnswersLost      // the peer keeps asking for the same READ response
	WatchedDelivered // the packets given to Watch were acknowledged with no repeat
	WatchedRepeated  // or something was sent again before that
	// The same for the responses given to WatchAnswers.
	WatchedAnswersDelivered
	WatchedAnswersRepeated
)

// Wants is for after anything that happens to a queue pair outside this package, such as a doorbell.
func (q *QP) Wants() Wants {
	wants := q.responderWants() | FlightChanged
	if q.hasRequests() {
		wants |= WantsRequest
	}
	return wants
}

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

func (q *QP) hasRequests() bool {
	r := &q.req
	if !q.sending() {
		return q.state >= queue.SendError && r.oldest != q.Sends.Posted(r.oldest) || q.state == queue.Error && q.hasOwnReceives()
	}
	if r.cursor == r.fetched && r.fetched == q.Sends.Posted(r.oldest) {
		return false
	}
	return q.Transport != bth.RC || r.Count() < r.recovery.Window()
}

func (q *QP) hasOwnReceives() bool { return q.Receives.Shared == 0 && q.Receives.Queue.Len() > 0 }
