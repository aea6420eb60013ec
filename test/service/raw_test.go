package service_test

import (
	"net"
	"slices"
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

// rawPeer sends one host frames that the test has built.
type rawPeer struct {
	link.Link
	t        *testing.T
	from, to *testbed.Host
	macs     [2]net.HardwareAddr
	vlan     uint16
}

func openRawPeer(t *testing.T, from, to *testbed.Host) *rawPeer {
	p := &rawPeer{t: t, from: from, to: to}
	for i, h := range []*testbed.Host{from, to} {
		wire, err := h.Netlink().LinkByName(testbed.Interface)
		must(t, err)
		p.macs[i] = wire.Attrs().HardwareAddr
	}
	must(t, from.Do(func() (err error) {
		p.Link, err = link.Open(link.Config{Interface: testbed.Interface, Backend: "packet"})
		return err
	}))
	t.Cleanup(func() { p.Close() })
	return p
}

func (p *rawPeer) frame(port base.UDPPort, inner ...gopacket.SerializableLayer) []byte {
	ethernet := &base.Ethernet{SrcMAC: p.macs[0], DstMAC: p.macs[1], EthernetType: base.EthernetTypeIPv4}
	outer := []gopacket.SerializableLayer{ethernet}
	if p.vlan != 0 {
		ethernet.EthernetType = base.EthernetTypeDot1Q
		outer = append(outer, &base.Dot1Q{VLANIdentifier: p.vlan, Type: base.EthernetTypeIPv4})
	}
	frame, err := layers.Serialize(slices.Concat(outer, []gopacket.SerializableLayer{
		&base.IPv4{Version: 4, TTL: 64, Protocol: base.IPProtocolUDP, SrcIP: p.from.IPv4.AsSlice(), DstIP: p.to.IPv4.AsSlice()},
		&base.UDP{SrcPort: 0xC000, DstPort: port},
	}, inner)...)
	must(p.t, err)
	return frame
}

func (p *rawPeer) send(frame []byte) {
	p.Commit(copy(p.Reserve(len(frame)), frame), 0, 0)
	for p.Flush() { // until the kernel has it
	}
}

func TestAVLANPeerIsAnsweredWithItsTag(t *testing.T) {
	// A veth pair leaves the tag in the frame. A bridge takes it out, as a card's offload does.
	for name, network := range map[string]func(*testing.T) (a, b *testbed.Host){
		"in the frame": func(t *testing.T) (a, b *testbed.Host) { n := testbed.New(t, testbed.Options{}); return n.A, n.B },
		"offloaded":    func(t *testing.T) (a, b *testbed.Host) { _, h := testbed.NewSwitch(t, 2); return h[0], h[1] },
	} {
		t.Run(name, func(t *testing.T) {
			eachBackend(t, func(t *testing.T, backend string) {
				a, b := network(t)
				card, peer := a.OpenNIC(device.Config{Backend: backend}, 100), openRawPeer(t, b, a)
				q, attributes := card.NewQP(rdma.QPConfig{}), rdma.Defaults()
				attributes.Address.Destination, attributes.RemoteQPN = b.IPv4, 17
				must(t, q.Connect(t.Context(), attributes))
				must(t, q.PostRecv(0, card.Region.Segment(0, 100)))

				peer.vlan = 100
				peer.send(peer.frame(layers.PortRoCEv2,
					&layers.BTH{Opcode: layers.SendOnly, PKey: 0xFFFF, DestQP: uint32(q.Number()), AckReq: true}, gopacket.Payload("tagged")))
				equal(t, "the message", string(card.Memory[:card.Complete().Length]), "tagged")
				var reply [1]link.Frame
				testenv.Eventually(t, "the ACK", func() bool { return peer.Receive(reply[:]) == 1 })
				equal(t, "its VLAN", reply[0].Tag&0xFFF, 100)
			})
		})
	}
}
