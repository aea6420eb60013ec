package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/rdma"
)

// answerWatch follows two READ responses. Nothing acknowledges them, but a peer has at most MaxRdAtomic requests
// open. So once it has made that many more without asking for the two again, they have arrived.
type answerWatch struct {
	last         bth.PSN
	requestsLeft uint8 // zero if nothing is watched
}

// Watch asks to be told how the packets that are now in flight fare.
func (q *QP) Watch() { q.req.watched = q.req.Next }

// WatchableAnswers returns the PSN of the next two responses, if they are of one READ that was never asked for again,
// and no others are being watched.
func (q *QP) WatchableAnswers() (first bth.PSN, ok bool) {
	r := &q.resp
	for age := uint32(rdma.MaxRdAtomic); age > 0 && r.dueCount > 0 && r.watch.requestsLeft == 0; age-- {
		if a := &r.answers[(r.admitted-age)%rdma.MaxRdAtomic]; a.due {
			return a.first.Add(a.next), a.repeats == 0 && a.packets-a.next >= 2
		}
	}
	return 0, false
}

// WatchAnswers asks to be told how those two fare.
func (q *QP) WatchAnswers(first bth.PSN) {
	q.resp.watch = answerWatch{last: first.Add(1), requestsLeft: rdma.MaxRdAtomic}
}

func (w *answerWatch) sawRequest() Wants {
	if w.requestsLeft == 0 {
		return 0
	}
	w.requestsLeft--
	if w.requestsLeft > 0 {
		return 0
	}
	return WatchedAnswersDelivered
}

func (w *answerWatch) sawDuplicate(psn bth.PSN) Wants {
	if w.requestsLeft == 0 || psn.Sub(w.last) > 0 {
		return 0
	}
	w.requestsLeft = 0
	return WatchedAnswersRepeated
}
