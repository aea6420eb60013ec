package ibcm_test

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/device/bubble"
	"github.com/roced/roced/internal/ibcm"
)

// timeRequest returns how long a REQ takes to end in an event, between two devices on a fake clock.
func timeRequest(t *testing.T, scale clock.Scale, portIsBound bool, want ibcm.EventKind) (took time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
		near, far := bubble.NewLinks()
		slowed := device.Config{TimeScale: scale}
		manager := must(ibcm.New(bubble.Open(t, near, ours, slowed).Management()))
		if peer := bubble.Open(t, far, theirs, slowed); portIsBound {
			server := must(must(ibcm.New(peer.Management())).NewClient(false)).NewChannel(func() {})
			check(t, must(server.NewID(ibcm.SpaceFor(bth.RC), bth.RC)).Bind(netip.AddrPortFrom(theirs, port)))
		}
		ready := make(chan struct{}, 1)
		channel := must(manager.NewClient(false)).NewChannel(func() { ready <- struct{}{} })
		id := must(channel.NewID(ibcm.SpaceFor(bth.RC), bth.RC))
		check(t, id.Resolve(t.Context(), netip.AddrPort{}, netip.AddrPortFrom(theirs, port)))
		time.Sleep(time.Hour) // so that the slowed clock and the real one are far apart
		began := time.Now()
		check(t, id.Connect(ibcm.Params{QPN: 0xA}))
		<-ready
		took = time.Since(began)
		if e := must(channel.Take()); e.Kind != want {
			t.Errorf("the event is %v, want %v", e.Kind, want)
		}
	})
	return took
}

func TestATimeScaleSlowsTheManager(t *testing.T) {
	for name, c := range map[string]struct {
		portIsBound bool
		want        ibcm.EventKind
	}{
		"a REQ's repeats":         {false, ibcm.Unreachable},
		"the wait for a listener": {true, ibcm.Rejected},
	} {
		plain := timeRequest(t, 1, c.portIsBound, c.want)
		for _, scale := range []clock.Scale{50, clock.MaxScale} {
			slowed := timeRequest(t, scale, c.portIsBound, c.want)
			if ratio := slowed.Seconds() / plain.Seconds() / float64(scale); plain < time.Second || ratio < 0.99 || ratio > 1.01 {
				t.Errorf("%s: %v, and %v at scale %d", name, plain, slowed, scale)
			}
		}
	}
}
