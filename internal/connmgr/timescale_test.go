package connmgr

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/device/bubble"
)

// atEachScale runs a test on a fake clock. The test is given the time that a timer must really take.
func atEachScale(t *testing.T, config Config, test func(b *bench, stretched func(time.Duration) time.Duration)) {
	for _, scale := range []clock.Scale{1, 50} {
		t.Run(fmt.Sprint("scale ", scale), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				near, far := bubble.NewLinks()
				slowed := device.Config{TimeScale: scale}
				b := benchBetween(t, config, bubble.Open(t, near, ours, slowed), bubble.Open(t, far, theirs, slowed))
				test(b, func(d time.Duration) time.Duration { return d * time.Duration(scale) })
			})
		})
	}
}

// expectAfter holds a transfer to a duration, with a margin of one fifth above it.
func (b *bench) expectAfter(want time.Duration, id uint64, outcome Outcome, cause string) {
	b.t.Helper()
	time.Sleep(2*want + time.Millisecond)
	if took := b.expect(id, outcome, cause).Seconds; took < want.Seconds() || took > 1.2*want.Seconds() {
		b.t.Errorf("the transfer took %v s, want %v", took, want)
	}
}

func TestTheGapIsScaled(t *testing.T) {
	atEachScale(t, Config{Format: Format64}, func(b *bench, stretched func(time.Duration) time.Duration) {
		// Each gap outlasts the stall limit.
		id := b.start64(b.open(), datagram.Messages{Write: true, Length: 4, Count: 3, Gap: 11 * GapClock})
		b.expectAfter(stretched(33*time.Second), id, Complete, "")
	})
}

func TestTheStallLimitIsScaled(t *testing.T) {
	atEachScale(t, Config{Format: FormatBoth}, func(b *bench, stretched func(time.Duration) time.Duration) {
		b.connect(2)
		b.expectAfter(stretched(StallLimit), b.start(datagram.Transfer{Length: 4, WithImmediate: true}), Failed, "post a receive")
		b.expectAfter(stretched(StallLimit), b.start64(b.open(), datagram.Messages{Length: 4, Count: 1}), Failed, "post a receive")
	})
}

func TestAPoolsLeaseAndExpiryAreScaled(t *testing.T) {
	atEachScale(t, Config{Format: Format64, PoolSize: 1}, func(b *bench, stretched func(time.Duration) time.Duration) {
		openAfter := func(wait time.Duration) datagram.Reply {
			time.Sleep(stretched(wait))
			return b.request(datagram.RequestOpen, datagram.Endpoint{QPN: 17}, 0).Reply
		}
		b.open()
		if early, late := openAfter(policy.Lease-time.Second), openAfter(2*time.Second); early != datagram.ReplyNoQP || late != datagram.ReplyACK {
			b.t.Errorf("an open gets %v just within the lease, and %v just after it", early, late)
		}
		time.Sleep(stretched(policy.Expiry - 2*time.Second))
		early := b.Status().OpenQPs
		time.Sleep(stretched(4*time.Second) + policy.Lease) // which is how often the manager looks
		if late := b.Status().OpenQPs; early != 1 || late != 0 {
			b.t.Errorf("%d QPs are open just before the expiry, and %d after it", early, late)
		}
	})
}

func TestALocQPNsLeaseIsScaled(t *testing.T) {
	atEachScale(t, Config{}, func(b *bench, stretched func(time.Duration) time.Duration) {
		b.connect(2)
		b.expect(b.start(datagram.Transfer{Length: 4}), Complete, "")
		rival := datagram.Datagram{
			QPValid: true, QP: datagram.QPInfo{RemoteQPN: 17, LocalQPN: 2}, TransferValid: true, Start: true, Transfer: datagram.Transfer{Length: 4},
		}
		for i, wait := range []time.Duration{policy.Lease - time.Second, 2 * time.Second} {
			time.Sleep(stretched(wait))
			b.Deliver(theirs.Next(), ours, rival.Append(nil))
			if s := b.Status(); s.Refused[policy.QPNTaken] != 1 || s.Counters.Starts != uint64(1+i) {
				b.t.Errorf("after the rival's start %d, the status is %+v", i+1, s)
			}
		}
	})
}
