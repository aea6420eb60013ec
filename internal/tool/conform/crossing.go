package conform

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/referee"
)

// excuseCrossing turns a failure into a skip if the packet may have left on the sender's own time-out, before the NAK
// reached it. An FPGA's time-out can be shorter than this host takes to answer.
func (b *Bench) excuseCrossing(ctx context.Context, t *trial, result *Result) error {
	f := result.Failure
	if f == nil || f.Rule != string(referee.GoBackToNAK) && f.Rule != string(referee.RNRWait) {
		return nil
	}
	sinceCopy, sinceNak := t.ages(f.Frame)
	if sinceNak > b.Settle {
		return nil
	}
	if b.timing == nil {
		unanswered, err := b.try(ctx, Case{Name: "find-timeout", extra: short, acks: mute})
		if err != nil {
			return err
		}
		b.timing = &unanswered.responder
	}
	if b.timing.copies < 2 {
		return nil
	}
	timeout := b.timing.lastCopy.Sub(b.timing.firstCopy) / time.Duration(b.timing.copies-1)
	// Packets that are read together share a time, so their spacing says nothing about so short a time-out.
	if sinceCopy >= timeout/2 || timeout < pollFor {
		result.Failure = nil
		result.Skipped = fmt.Sprintf("the sender times out after about %v, so frame %d may have crossed the NAK; if not, it breaks %s",
			timeout.Round(time.Microsecond), f.Frame, f.Rule)
	}
	return nil
}

// ages returns how long before a frame its previous copy came, and the latest NAK left.
func (t *trial) ages(frame int) (sinceCopy, sinceNak time.Duration) {
	repeat := t.frames[frame-1]
	since := func(wanted func(*bth.Packet) bool) time.Duration {
		for _, earlier := range slices.Backward(t.frames[:frame-1]) {
			if p := new(bth.Packet); p.Parse(earlier.transport) == nil && wanted(p) {
				return repeat.at.Sub(earlier.at)
			}
		}
		return 0
	}
	sinceCopy = since(func(p *bth.Packet) bool {
		return p.Opcode() != bth.Acknowledge && p.PSN() == bth.Header(repeat.transport).PSN()
	})
	sinceNak = since(func(p *bth.Packet) bool { return p.Opcode() == bth.Acknowledge && !p.AETH().Syndrome.IsAck() })
	return sinceCopy, sinceNak
}
