package layers_test

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/layers"
)

func TestControl64IsFoundAsARequestAndAsAReply(t *testing.T) {
	sent := layers.Control64{
		QPValid: true, Request: layers.ControlClose, AckValid: true, Reply: layers.ControlNAK, ListenPort: 9,
		Local:  layers.ControlEndpoint{QPN: 1, PSN: 2, RKey: 3, BaseAddr: 4, IP: netip.MustParseAddr("192.0.2.1")},
		Remote: layers.ControlEndpoint{QPN: 5, PSN: 6, RKey: 7, BaseAddr: 8, IP: netip.MustParseAddr("192.0.2.2")},
		Start:  true, Write: true, Length: 10, Count: 11, Gap: 12,
	}
	decode := func(udp *base.UDP, payload gopacket.SerializableLayer) gopacket.Packet {
		wire, err := layers.Serialize(ipv4(), udp, payload)
		if err != nil {
			t.Fatal(err)
		}
		return gopacket.NewPacket(wire, base.LayerTypeIPv4, gopacket.Default)
	}
	reply := &base.UDP{SrcPort: layers.PortControlReply, DstPort: 17186}
	for _, udp := range []*base.UDP{{SrcPort: 40000, DstPort: layers.PortControl}, reply} {
		got, ok := decode(udp, &sent).Layer(layers.LayerTypeControl64).(*layers.Control64)
		if !ok {
			t.Fatalf("no layer from port %d", udp.SrcPort)
		}
		if got.BaseLayer = (base.BaseLayer{}); !reflect.DeepEqual(*got, sent) {
			t.Errorf("got %+v, want %+v", got, sent)
		}
	}
	if p := decode(reply, gopacket.Payload("another program's")); p.ErrorLayer() != nil || p.ApplicationLayer() == nil {
		t.Errorf("other traffic from the reply's port decodes as %v", p)
	}
}

func TestControl64RefusesWhatDoesNotFit(t *testing.T) {
	for want, layer := range map[string]*layers.Control64{
		"Control64.Request is":    {Request: 8},
		"Control64.Remote.PSN is": {Remote: layers.ControlEndpoint{PSN: 1 << 24}},
		"::1 is not IPv4":         {Local: layers.ControlEndpoint{IP: netip.IPv6Loopback()}},
	} {
		if _, err := layers.Serialize(layer); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
