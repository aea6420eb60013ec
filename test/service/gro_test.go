package service_test

import (
	"slices"
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/layers"
	"github.com/roced/roced/test/testbed"
)

// mergeByGRO has the receiver's kernel merge what arrives within 20 ms, as a NIC's driver does within one interrupt.
func mergeByGRO(t *testing.T, sender, receiver *testbed.Host) {
	// A veth pair passes frames by GRO only if the sender has no TCP segmentation.
	must(t, sender.SetFeatures(testbed.Interface, map[string]bool{
		"tx-tcp-segmentation": false, "tx-tcp6-segmentation": false, "tx-tcp-ecn-segmentation": false, "tx-tcp-mangleid-segmentation": false,
	}))
	must(t, receiver.SetFeatures(testbed.Interface, map[string]bool{"rx-gro": true}))
	// Only a sysfs that was mounted in the namespace shows its interfaces.
	receiver.Run("unshare", "--mount", "sh", "-c", `mount -t sysfs sysfs "$0" && echo 20000000 > "$0/class/net/$1/gro_flush_timeout"`,
		t.TempDir(), testbed.Interface)
}

// checksummedFrame builds a packet as an FPGA may: with DF, a chosen IP ID and a UDP checksum.
func (p *rawPeer) checksummedFrame(id uint16, header *layers.BTH, payload []byte) []byte {
	ethernet := &base.Ethernet{SrcMAC: p.macs[0], DstMAC: p.macs[1], EthernetType: base.EthernetTypeIPv4}
	network := &base.IPv4{
		Version: 4, TTL: 64, Id: id, Flags: base.IPv4DontFragment, Protocol: base.IPProtocolUDP,
		SrcIP: p.from.IPv4.AsSlice(), DstIP: p.to.IPv4.AsSlice(),
	}
	udp := &base.UDP{SrcPort: 0xC000, DstPort: layers.PortRoCEv2}
	const udpPayloadAt = 42
	plain, err := layers.Serialize(ethernet, network, udp, header, gopacket.Payload(payload))
	must(p.t, err)
	frame, err := layers.Serialize(ethernet, network, udp, gopacket.Payload(plain[udpPayloadAt:]))
	must(p.t, err)
	return frame
}

func TestPacketsThatGROMergedKeepTheirICRCs(t *testing.T) {
	const packets, mtu = 200, 1024
	for name, idStep := range map[string]uint16{"a fixed IP ID": 0, "counting IP IDs": 1} {
		t.Run(name, func(t *testing.T) {
			n, data := testbed.New(t, testbed.Options{}), testenv.Noise(1, packets*mtu)
			mergeByGRO(t, n.B, n.A)
			card, peer := n.A.OpenNIC(device.Config{Backend: "packet"}, len(data)), openRawPeer(t, n.B, n.A)
			q, attributes := card.NewQP(rdma.QPConfig{}), rdma.Defaults()
			attributes.Address.Destination, attributes.RemoteQPN, attributes.MTU = n.B.IPv4, 17, mtu
			must(t, q.Connect(t.Context(), attributes))
			must(t, q.PostRecv(0, card.Region.Segment(0, len(data))))

			for i, payload := range slices.Collect(slices.Chunk(data, mtu)) {
				header := &layers.BTH{Opcode: layers.SendMiddle, PKey: 0xFFFF, DestQP: uint32(q.Number()), PSN: uint32(i)}
				switch i {
				case 0:
					header.Opcode = layers.SendFirst
				case packets - 1:
					header.Opcode = layers.SendLast
				}
				peer.send(peer.checksummedFrame(0x1234+idStep*uint16(i), header, payload))
			}
			testenv.Eventually(t, "the packets", func() bool { return card.Counters().RxPackets == packets })
			counters := card.Counters()
			t.Logf("%d packets came in %d trains", counters.RxPackets, counters.RxTrains)
			equal(t, "whether GRO merged any", counters.RxTrains > 0, true)
			equal(t, "the ICRC errors", counters.ICRCErrors, 0)
			equal(t, "the length", int(card.Complete().Length), len(data))
			testenv.SameBytes(t, "the message", card.Memory, data)
		})
	}
}
