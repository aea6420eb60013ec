//go:build interop

package interop

import (
	"fmt"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/test/testbed"
)

func TestOnUDPEveryRCOperationAgreesWithSoftRoCE(t *testing.T) {
	for _, c := range []struct {
		mtu     int
		ipv6    bool
		loss    float64
		offload rdma.Offload
	}{
		{4096, false, 0, rdma.OffloadOn}, {1024, false, 0, rdma.OffloadOff}, {1024, true, 0, rdma.OffloadOn},
		{1024, false, 1, rdma.OffloadOn}, {4096, false, 1, rdma.OffloadAuto}, {4096, true, 1, rdma.OffloadAuto},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			t.Parallel()
			n := testbed.New(t, testbed.Options{MTU: linkMTUs[c.mtu]})
			p := connect(t, n, device.Config{Backend: "udp", Offload: c.offload}, bth.RC, c.ipv6)
			if c.loss > 0 {
				p.B.Lose(testbed.Arriving, c.loss)
				p.B.Lose(testbed.Leaving, c.loss)
			}
			p.everyOperation()
			counters := p.nic.Counters()
			equal(t, "the use of trains", counters.TxTrains > 0, c.offload != rdma.OffloadOff)
			if c.loss > 0 && (counters.RetransmittedPackets == 0 || counters.OutOfSequence == 0) {
				t.Errorf("the loss did not show: %+v", counters)
			}
		})
	}
}

func TestOnUDPEveryUnreliableOperationAgreesWithSoftRoCE(t *testing.T) {
	for _, transport := range []bth.Transport{bth.UC, bth.UD} {
		for _, ipv6 := range []bool{false, true} {
			t.Run(fmt.Sprint(transport, " IPv6 ", ipv6), func(t *testing.T) {
				config := device.Config{Backend: "udp", RateLimit: 200e6} // nothing else holds the sender back
				connect(t, testbed.New(t, testbed.Options{MTU: 4200, Lossless: true}), config, transport, ipv6).everyOperation()
			})
		}
	}
}
