package qp

import (
	"time"

	"github.com/roced/roced/internal/congestion"
	"github.com/roced/roced/internal/recovery"
	"github.com/roced/roced/internal/reorder"
)

// Peer is what the queue pairs that reach one host learn together, of it and of the path.
type Peer struct {
	// Pushes holds SEND and WRITE packets, and Fetches the responses to our READs and atomics.
	Pushes, Fetches congestion.Window
	// Answers spaces our responses.
	Answers congestion.AnswerPace

	lossless  bool
	responder recovery.Peer
	tolerance reorder.Tolerance
}

// NewPeer returns a peer of which nothing is known. A lossless link makes senders wait instead of dropping packets.
func (e *Engine) NewPeer(lossless bool) *Peer {
	cuts := &e.Counters.WindowCuts
	return &Peer{Pushes: congestion.NewWindow(lossless, cuts), Fetches: congestion.NewWindow(lossless, cuts), lossless: lossless}
}

// SetLossless follows a link that has begun, or ceased, to drop packets.
func (p *Peer) SetLossless(lossless bool) {
	p.lossless = lossless
	p.Pushes.SetLossless(lossless)
	p.Fetches.SetLossless(lossless)
}

// SetPeer tells a connected queue pair whom it reaches. Nil is nobody.
func (q *QP) SetPeer(p *Peer) {
	if p == nil {
		if q.engine.nobody == nil {
			q.engine.nobody = q.engine.NewPeer(true)
		}
		p = q.engine.nobody
	}
	q.peer, q.resp.paced = p, congestion.Answers{}
	q.req.pushes.Join(&p.Pushes)
	q.req.fetches.Join(&p.Fetches)
}

// RoundTrip returns the smoothed time from a request to its answer, or zero before the first.
func (q *QP) RoundTrip() time.Duration {
	return max(q.peer.Pushes.RoundTrip(), q.peer.Fetches.RoundTrip())
}

// Heard reports whether the peer has ever answered this queue pair.
func (q *QP) Heard() bool { return q.req.recovery.Heard() }

// Silent reports whether its answer is overdue.
func (q *QP) Silent() bool { return q.req.recovery.Silent() }
