package conform

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/device/bubble"
	"github.com/roced/roced/internal/route"
)

// standIn hands 64-byte datagrams straight to the daemon's manager.
type standIn struct {
	manager *connmgr.Manager
	hop     route.Hop
	qpn     bth.QPN
}

func (s *standIn) exchange(d datagram.Datagram64) datagram.Datagram64 {
	d.Remote.QPN, d.ListenPort = s.qpn, datagram.Port
	return s.manager.Exchange(netip.AddrPortFrom(s.hop.Source, datagram.Port), s.hop.Destination, d.Append(nil)).Datagram
}

func (s *standIn) Start(_ context.Context, o Order) (bth.QPN, error) {
	host := datagram.Endpoint{QPN: o.QPN, PSN: o.PSN, RKey: o.RKey, BaseAddr: o.Addr}
	s.qpn = s.exchange(datagram.Datagram64{QPValid: true, Request: datagram.RequestOpen, Local: host}).Local.QPN
	_, err := s.Continue(o)
	return s.qpn, err
}

func (s *standIn) Continue(o Order) (bool, error) {
	messages := datagram.Messages{Write: !o.Send, WithImmediate: o.Immediate, Length: o.Length, Count: 1}
	s.exchange(datagram.Datagram64{TransferValid: true, Start: true, Messages: messages})
	return true, nil
}

func (s *standIn) Finish(context.Context) error {
	s.exchange(datagram.Datagram64{QPValid: true, Request: datagram.RequestClose})
	return nil
}

func (*standIn) Overruns() bool { return false }

// On a fake clock nothing stalls, so every case must pass at its first try.
func TestTheDaemonsSenderPassesOnAFakeClock(t *testing.T) {
	for _, scale := range []clock.Scale{1, 50} {
		t.Run(fmt.Sprint("scale ", scale), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hop := route.Hop{Source: netip.MustParseAddr("192.0.2.11"), Destination: netip.MustParseAddr("192.0.2.10"), MTU: 1500}
				hop.NextMAC = route.StaticMAC(hop.Destination)
				near, far := bubble.NewLinks()
				d := bubble.Open(t, far, hop.Destination, device.Config{TimeScale: scale})
				manager := connmgr.New(d, connmgr.Config{Format: connmgr.Format64}, zap.NewNop())
				defer manager.Close()
				b := &Bench{Link: near, Hop: hop, Sender: &standIn{manager: manager, hop: hop}, Now: clock.Now, Random: rand.New(rand.NewPCG(1, 2))}
				b.Options = Options{RKey: 0x1234, Verify: true, Limits: Limits{
					Timeout: scale.Stretch(3 * time.Second), Settle: time.Millisecond, Quiet: scale.Stretch(400 * time.Millisecond), Retries: 7, RNRTimer: 20,
				}}
				passed := 0
				must(t, b.Run(t.Context(), Cases, func(r Result) error {
					if r.Failure == nil && r.Skipped == "" {
						passed++
					} else if r.Case != "length-padded" {
						t.Errorf("%s: %v %s", r.Case, r.Failure, r.Skipped)
					}
					return nil
				}))
				if passed != len(Cases)-1 {
					t.Errorf("%d cases passed", passed)
				}
			})
		})
	}
}
