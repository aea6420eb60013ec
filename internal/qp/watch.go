package qp

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/rdma"
)

// watched is the number of packets in a trial of trains.
const watched = 2

// requestWatch follows two request packets.
type requestWatch struct {
	end      uint64 // zero if nothing is watched
	repeated bool
}

// MayWatch reports whether the last watch is over.
func (q *QP) MayWatch() bool { return q.req.watch.end == 0 }

// Watch asks to be told how the two packets that have just left fare.
func (q *QP) Watch() { q.req.watch = requestWatch{end: q.req.Next} }

// Watching reports whether that is yet to be told.
func (q *QP) Watching() bool { return q.req.watch.end != 0 && !q.req.watch.repeated }

// sawRepeat ends the watch if an earlier packet is sent again: the two may be discarded for that one's sake.
func (w *requestWatch) sawRepeat(first uint64) {
	if first+watched < w.end {
		*w = requestWatch{}
	} else if first < w.end {
		w.repeated = true
	}
}

// sawAck waits even for repeated packets: a peer that acknowledges nothing says nothing about trains.
func (w *requestWatch) sawAck(before uint64) Wants {
	if w.end == 0 || before < w.end {
		return 0
	}
	w.end = 0
	if w.repeated {
		return WatchedRepeated
	}
	return WatchedDelivered
}

// answerWatch follows two READ responses. Nothing acknowledges them, but a peer has at most MaxRdAtomic requests
// open. So once it has made that many more without asking for the two again, they have arrived.
type answerWatch struct {
	last         bth.PSN
	requestsLeft uint8 // zero if nothing is watched
}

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
	if w.last.Sub(psn) >= watched { // an earlier response was lost
		return 0
	}
	return WatchedAnswersRepeated
}
