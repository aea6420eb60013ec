package service_test

import (
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/layers"
	"github.com/roced/roced/test/testbed"
)

func TestAFillingReceiveRingEarnsItsSenderCNPs(t *testing.T) {
	const peerQPN, ect0 = 17, 2
	eachBackend(t, func(t *testing.T, backend string) {
		n := testbed.New(t, testbed.Options{})
		card, peer := n.A.OpenNIC(device.Config{Backend: backend}, 100), openRawPeer(t, n.B, n.A)
		q, attributes := card.NewQP(rdma.QPConfig{}), rdma.Defaults()
		attributes.Address.Destination, attributes.RemoteQPN = n.B.IPv4, peerQPN
		must(t, q.Connect(t.Context(), attributes))
		frame, err := layers.Serialize(
			&base.Ethernet{SrcMAC: peer.macs[0], DstMAC: peer.macs[1], EthernetType: base.EthernetTypeIPv4},
			&base.IPv4{Version: 4, TOS: ect0, TTL: 64, Protocol: base.IPProtocolUDP, SrcIP: n.B.IPv4.AsSlice(), DstIP: n.A.IPv4.AsSlice()},
			&base.UDP{SrcPort: 0xC000, DstPort: layers.PortRoCEv2},
			&layers.BTH{Opcode: layers.SendOnly, PKey: 0xFFFF, DestQP: uint32(q.Number()), PSN: 9})
		must(t, err)

		// This runs on the engine's loop, which so takes nothing meanwhile.
		must(t, card.WrapLink(func(bare link.Link) link.Link {
			_, capacity := bare.Backlog()
			for range capacity * 7 / 8 {
				peer.send(frame)
			}
			return bare
		}))
		var reply [1]link.Frame
		testenv.Eventually(t, "a CNP", func() bool {
			if peer.Receive(reply[:]) == 0 {
				return false
			}
			header, ok := gopacket.NewPacket(reply[0].Data, base.LayerTypeEthernet, gopacket.Default).Layer(layers.LayerTypeBTH).(*layers.BTH)
			return ok && header.Opcode == layers.CNP && header.DestQP == peerQPN
		})
		equal(t, "whether it is counted", card.Counters().OverrunCNPSent > 0, true)
	})
}
