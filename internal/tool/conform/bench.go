package conform

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/tool/starter"
)

const (
	regionAddress = 0x7f00_1000_0000
	// pollFor is how long the link is polled after a start or a packet. Waking from a sleep can take longer than the
	// 50 µs time-out of an FPGA.
	pollFor = 2 * time.Millisecond
)

// Options say what to ask of the sender, and what to allow it.
type Options struct {
	Limits
	// MTU is the sender's path MTU. With zero a first message finds it.
	MTU bth.MTU
	// SenderQPN is for a sender that does not tell its own.
	SenderQPN bth.QPN
	RKey      uint32
	// Send asks for SENDs in place of WRITEs.
	Send bool
	// AnyLength says that the sender takes lengths that are not multiples of 4.
	AnyLength bool
	// Verify holds the payload against the FPGA's patterns.
	Verify bool
}

// Bench runs cases against one sender.
type Bench struct {
	Options
	Link   link.Link
	Hop    route.Hop
	Sender Sender
	Now    func() clock.Instant
	// Random draws the QPNs and PSNs, so that no case takes another's stragglers.
	Random *rand.Rand

	// timing is a message that got no answer, once a case has needed the sender's ACK time-out.
	timing *responder
}

// Run gives report the result of each case. An error means that the sender could not be tested to the end.
func (b *Bench) Run(ctx context.Context, cases []Case, report func(Result) error) error {
	defer context.AfterFunc(ctx, b.Link.Wake)()
	if b.MTU == 0 {
		if err := b.findMTU(ctx); err != nil {
			return err
		}
	}
	heard := false
	for _, c := range cases {
		result := Result{Case: c.Name, Skipped: "the FPGA sends only multiples of 4 bytes; give --any-length if this sender pads"}
		if c.extra%4 == 0 || b.AnyLength {
			t, err := b.try(ctx, c)
			if err != nil {
				return fmt.Errorf("%s: %w", c.Name, err)
			}
			if heard = heard || len(t.frames) > 0; !heard {
				return b.silence()
			}
			result = t.result()
			if err := b.excuseCrossing(ctx, t, &result); err != nil {
				return fmt.Errorf("%s: %w", c.Name, err)
			}
		}
		if err := report(result); err != nil {
			return err
		}
	}
	return nil
}

func (b *Bench) findMTU(ctx context.Context) error {
	t, err := b.try(ctx, Case{Name: "find-mtu", extra: 2 * int(bth.MaxMTU)})
	switch {
	case err != nil:
		return err
	case len(t.frames) == 0:
		return b.silence()
	case t.order.MTU == 0:
		return fmt.Errorf("the sender's first message does not show its path MTU (%v): give --mtu to run the cases", t.responder.failure)
	}
	b.MTU = t.order.MTU
	return nil
}

func (b *Bench) silence() error {
	return fmt.Errorf("no packet came from %v within %v: check that it was started and that its packets fit the link MTU of %d, "+
		"and give a simulator --time-scale", b.Hop.Destination, b.Timeout, b.Hop.MTU)
}

func (b *Bench) order(c Case) Order {
	const spread = 1 << 23
	o := Order{
		Case: c.Name, Length: uint32(c.packets*int(b.MTU) + c.extra), MTU: b.MTU, Send: b.Send,
		// A plain WRITE takes no receive request, so it cannot find the receiver unready.
		Immediate: c.rnrNaks > 0,
		Target: starter.Target{
			QPN: bth.QPN(2 + b.Random.IntN(spread)), PSN: bth.PSN(b.Random.IntN(spread)),
			RKey: b.RKey, Addr: regionAddress, SenderQPN: b.SenderQPN,
		},
	}
	if c.wraps {
		o.PSN = bth.MaxPSN + 1 - bth.PSN(middle.index(c.packets))
	}
	return o
}

func (b *Bench) try(ctx context.Context, c Case) (t *trial, err error) {
	t = newTrial(b, c)
	defer func() { err = errors.Join(err, b.Sender.Finish(ctx)) }()
	if t.senderQPN, err = b.Sender.Start(ctx, t.order); err != nil {
		return nil, err
	}
	r, active := &t.responder, b.Now()
	r.start(active)
	for r.phase != finished && t.err == nil {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		before := b.Now()
		packets, busy := t.wire.receive()
		now := b.Now()
		if len(packets) > 0 {
			t.receive(now, packets)
			active = now
		}
		switch {
		case r.phase == finished:
		// What waited in the link while this process stalled came in time. A flood must not hold the deadline off, though.
		case before >= r.deadline && (!busy || before >= r.deadline.Add(b.Timeout)):
			r.tick(now)
		case !busy && now.Sub(active) >= pollFor:
			b.Link.Wait(r.deadline)
		}
	}
	t.end()
	return t, t.err
}
