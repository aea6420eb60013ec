//go:build interop

package interop

import (
	"fmt"
	"slices"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/link/fault"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/test/testbed"
)

var withUDP = append(slices.Clone(backends), "udp")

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

func TestUDPPassesThroughItsHostsFirewall(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{})
	p := connect(t, n, device.Config{Backend: "udp", Offload: rdma.OffloadOff}, bth.RC, false)
	// Two in a row, since a refusal in the middle of a batch is tried again.
	in, out := n.A.LoseOne(testbed.Arriving, 3), n.A.Filter(testbed.Leaving, "numgen inc mod 4000000000 29-30", "drop")
	p.serve(testbed.Write, 50_000)
	p.request(testbed.Write, 50_000)
	c := p.nic.Counters()
	equal(t, "the rules' hits, and the refusals", fmt.Sprint(in.Hits(), out.Hits(), c.TxRefused > 0), "1 2 true")
	equal(t, "the losses' showing", c.OutOfSequence > 0 && c.RetransmittedPackets > 0, true)
}

// What follows a dropped packet leaves in a call of its own, and so with other IP IDs than the engine meant.
func TestOnUDPTheRestOfACutTrainIsValid(t *testing.T) {
	t.Parallel()
	p := connect(t, testbed.New(t, testbed.Options{}), device.Config{Backend: "udp", Offload: rdma.OffloadOn}, bth.RC, false)
	must(t, p.nic.WrapLink(func(bare link.Link) link.Link {
		faulty := fault.Wrap(bare, clock.Now)
		if _, err := faulty.Add(fault.Rule{Action: fault.Drop, Direction: fault.Out, Skip: 5, Count: 1, Probability: 1}); err != nil {
			t.Error(err)
		}
		return faulty
	}))
	p.request(testbed.Write, 50_000)
	equal(t, "a repeat, and rxe's ICRC errors", fmt.Sprint(p.nic.Counters().RetransmittedPackets > 0, p.rxe.Close().ICRCErrors), "true 0")
}

func TestUDPWorksWithAStockSocketBuffer(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{MTU: 4200})
	nic := n.A.OpenNICWith(func() (*device.Device, error) {
		l, err := link.Open(link.Config{Interface: testbed.Interface, Backend: "udp", ReceiveBuffer: 212992})
		if err != nil {
			return nil, err
		}
		routes, err := route.OpenForSocket(testbed.Interface)
		if err != nil {
			return nil, err
		}
		return device.New(l, routes, device.Config{})
	}, regionSize)
	p := connectNIC(t, n, nic, bth.RC, false, "timeout=10")
	p.serve(testbed.Write, 1<<20)
	p.request(testbed.Read, 1<<20)
}

func TestOnUDPScapyAcceptsEveryPacket(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{Lossless: true})
	capture := n.B.Capture()
	p := connect(t, n, device.Config{Backend: "udp", Offload: rdma.OffloadOn}, bth.RC, false)
	p.request(testbed.Send, 100_003)
	p.serve(testbed.Read, 100_003)
	p.rxe.Close()
	equal(t, "the packets that scapy accepts", n.B.Run("/usr/bin/python3", "testdata/check.py", capture.Save()), fmt.Sprintln(len(capture.Frames())))
}
