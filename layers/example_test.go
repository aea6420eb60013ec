package layers_test

import (
	"fmt"
	"log"
	"net"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/layers"
)

// Build an RDMA WRITE, then decode and verify it.
func Example() {
	frame, err := layers.Serialize(
		&base.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, EthernetType: base.EthernetTypeIPv4},
		&base.IPv4{Version: 4, TTL: 64, Flags: base.IPv4DontFragment, Protocol: base.IPProtocolUDP, SrcIP: net.IP{192, 0, 2, 1}, DstIP: net.IP{192, 0, 2, 2}},
		&base.UDP{SrcPort: 0xC000, DstPort: layers.PortRoCEv2},
		&layers.BTH{
			Opcode: layers.RC | layers.WriteOnly, PKey: 0xFFFF, DestQP: 17, PSN: 100, AckReq: true,
			Extensions: layers.Extensions{RETH: layers.RETH{Addr: 0x1000, RKey: 0x1234, Length: 5}},
		},
		gopacket.Payload("hello"),
	)
	if err != nil {
		log.Fatal(err)
	}

	packet := gopacket.NewPacket(frame, base.LayerTypeEthernet, gopacket.Default)
	if bth, ok := packet.Layer(layers.LayerTypeBTH).(*layers.BTH); ok {
		fmt.Printf("%v to QP %d at %#x: %q, pad %d\n", bth.Opcode, bth.DestQP, bth.RETH.Addr, bth.Payload, bth.PadCount)
		fmt.Println("ICRC error:", layers.CheckICRC(packet.Layers()...))
	}
	// Output:
	// RC_RDMA_WRITE_ONLY to QP 17 at 0x1000: "hello", pad 3
	// ICRC error: <nil>
}
