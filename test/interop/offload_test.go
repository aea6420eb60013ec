//go:build interop

package interop

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/test/testbed"
)

// The test network has veth's offloads off, so the kernel cuts each train up as it would for a cable.
func TestEachBackendsPacketsAreExactlyValid(t *testing.T) {
	for _, config := range []device.Config{{Backend: "xdp"}, {Backend: "packet", Offload: rdma.OffloadOff}, {Backend: "packet", Offload: rdma.OffloadOn}} {
		t.Run(config.Backend+" "+string(config.Offload), func(t *testing.T) {
			t.Parallel()
			n := testbed.New(t, testbed.Options{Lossless: true})
			capture := n.B.Capture()
			p := connect(t, n, config, bth.RC, false)
			for _, length := range []int{1, 1025, 100_003} {
				p.request(testbed.WriteImmediate, length)
				p.request(testbed.Send, length)
				p.serve(testbed.Read, length)
			}
			theirs, ours, trains := p.rxe.Close(), p.nic.Counters(), config.Offload == rdma.OffloadOn
			equal(t, "rxe's ICRC and UDP errors", theirs.ICRCErrors+theirs.UDPErrors, 0)
			equal(t, "the use of trains", ours.TxTrains > 0, trains)

			var ids []uint16
			checksums := 0
			for _, frame := range capture.Frames() {
				if [4]byte(frame[26:]) == n.A.IPv4.As4() {
					ids = append(ids, binary.BigEndian.Uint16(frame[18:]))
					checksums += min(1, int(binary.BigEndian.Uint16(frame[40:])))
				}
			}
			equal(t, "the packets on the wire", uint64(len(ids)), ours.TxPackets)
			equal(t, "the presence of UDP checksums", checksums > 0, trains)
			for i, id := range ids {
				equal(t, "the IP ID", id, ids[0]+uint16(i))
			}
			file, all := capture.Save(), len(capture.Frames())
			equal(t, "the packets that scapy accepts", n.B.Run("/usr/bin/python3", "testdata/check.py", file), fmt.Sprintln(all))
			sound := n.B.Run("tshark", "-r", file, "-o", "udp.check_checksum:true", "-o", "ip.check_checksum:true", "--disable-heuristic", "eth_over_ib",
				"-Y", "infiniband.bth && ip.checksum.status == 1 && udp.checksum.status != 0")
			equal(t, "the packets that tshark accepts", strings.Count(sound, "\n"), all)
		})
	}
}

func TestTrainsOverIPv6ReachSoftRoCE(t *testing.T) {
	p := connect(t, testbed.New(t, testbed.Options{MTU: 4200}), device.Config{Backend: "packet", Offload: rdma.OffloadOn}, bth.RC, true)
	p.request(testbed.Write, 1<<20)
	p.serve(testbed.Read, 1<<20)
	theirs := p.rxe.Close()
	equal(t, "trains, and errors", fmt.Sprint(p.nic.Counters().TxTrains > 0, theirs.ICRCErrors+theirs.UDPErrors), "true 0")
}

func TestAutoJudgesAPeerThatOnlyReads(t *testing.T) {
	for _, takesTrains := range []bool{true, false} {
		n := testbed.New(t, testbed.Options{})
		if !takesTrains {
			n.B.Filter(testbed.Arriving, "udp checksum != 0", "drop")
		}
		p := connect(t, n, device.Config{Backend: "packet"}, bth.RC, false)
		// A trial is one train for a READ at most. One of this length takes several once they are proven.
		proven := false
		for reads := 0; reads < 1000 && !proven && p.nic.Counters().OffloadRefused == 0; reads++ {
			before := p.nic.Counters().TxTrains
			p.serve(testbed.Read, 128<<10)
			proven = p.nic.Counters().TxTrains > before+1
		}
		equal(t, "trains, and refusals", [2]bool{proven, p.nic.Counters().OffloadRefused == 1}, [2]bool{takesTrains, !takesTrains})
	}
}

func TestAutoUsesTrainsOnlyWithAPeerThatTakesThem(t *testing.T) {
	for _, takesTrains := range []bool{true, false} {
		n := testbed.New(t, testbed.Options{})
		if !takesTrains {
			n.B.Filter(testbed.Arriving, "udp checksum != 0", "drop")
		}
		p := connect(t, n, device.Config{Backend: "packet"}, bth.RC, false)
		for range 3 {
			p.request(testbed.Write, 1<<20)
		}
		before := p.nic.Counters()
		p.request(testbed.Write, 1<<20)
		p.serve(testbed.Read, 1<<20)
		equal(t, "trains, and refusals", [2]bool{p.nic.Counters().TxTrains > before.TxTrains, before.OffloadRefused == 1}, [2]bool{takesTrains, !takesTrains})
	}
}
