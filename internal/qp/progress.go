package qp

import "github.com/roced/roced/internal/bth"

// Progress is how far one direction of a connection's requests has come.
type Progress struct {
	// First is the PSN that the queue pair was connected with. Every request before Next has reached the responder.
	First, Next bth.PSN
	// MSN is the responder's count of messages, or zero if the responder is the peer.
	MSN uint32
}

// Progress returns that of our requests and that of the peer's.
func (q *QP) Progress() (ours, theirs Progress) {
	return Progress{First: q.attributes.SendPSN, Next: psnOf(q.req.Unacked)},
		Progress{First: q.attributes.ReceivePSN, Next: q.resp.expected, MSN: q.resp.msn}
}
