//go:build interop

package interop

import (
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/link/mode"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
	"github.com/roced/roced/test/testbed/deaf"
)

// openAsOnANIC opens the veth as auto does a NIC whose driver has XDP.
func openAsOnANIC() (*device.Device, error) {
	iface, err := mode.Inspect(testbed.Interface)
	if err != nil {
		return nil, err
	}
	iface.Kind = "device"
	l, err := link.OpenPlanned(link.Config{}, iface, mode.Choose(iface, "auto"))
	if err != nil {
		return nil, err
	}
	routes, err := route.Open(testbed.Interface)
	if err != nil {
		return nil, err
	}
	return device.New(l, routes, device.Config{})
}

func TestADeafBackendIsLeftWithinPerftestsRetries(t *testing.T) {
	for _, way := range []deaf.Way{deaf.Passing, deaf.Misdirected} {
		t.Run(string(way), func(t *testing.T) {
			n := testbed.New(t, testbed.Options{})
			p := connectNIC(t, n, n.A.OpenNICWith(openAsOnANIC, regionSize), bth.RC, false, "timeout=14", "retry=7")
			backend := func() string {
				status, err := p.nic.Status()
				must(t, err)
				return status.Backend
			}
			p.serve(testbed.Write, 100_000)
			equal(t, "the first backend", backend(), "xdp")

			deaf.Plant(t, n.A.Host, testbed.Interface, way)
			p.serve(testbed.Write, 1<<20)
			equal(t, "the backend", backend(), "packet")
			equal(t, "a count of missed frames", p.nic.Counters().RxMissed > 0, true)
			testenv.Eventually(t, "the new backend's trains", func() bool {
				p.request(testbed.Write, 1<<20)
				return p.nic.Counters().TxTrains > 0
			})
			t.Logf("the peer sent again %d times", p.rxe.Close().Retries)
		})
	}
}
