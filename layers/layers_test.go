package layers_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"
	"pgregory.net/rapid"

	"github.com/roced/roced/layers"
)

type stack = []gopacket.SerializableLayer

// carrier is one way for a BTH to travel.
type carrier struct {
	name  string
	outer func() stack
	// variant maps the offset of a byte to its bits that the ICRC does not cover.
	variant map[int]byte
	trailer int
}

func ethernet(next base.EthernetType) *base.Ethernet {
	return &base.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, EthernetType: next}
}

func ipv4() *base.IPv4 {
	return &base.IPv4{
		Version: 4, TOS: 106, Id: 0x1234, Flags: base.IPv4DontFragment, TTL: 64, Protocol: base.IPProtocolUDP,
		SrcIP: net.IP{192, 0, 2, 1}, DstIP: net.IP{192, 0, 2, 2},
	}
}

func ipv6() *base.IPv6 {
	return &base.IPv6{
		Version: 6, TrafficClass: 106, FlowLabel: 0x12345, NextHeader: base.IPProtocolUDP, HopLimit: 64,
		SrcIP: net.ParseIP("2001:db8::1"), DstIP: net.ParseIP("2001:db8::2"),
	}
}

func udp() *base.UDP { return &base.UDP{SrcPort: 0xC000, DstPort: layers.PortRoCEv2} }

func grh() *layers.GRH {
	return &layers.GRH{TrafficClass: 106, FlowLabel: 0x12345, HopLimit: 64, SourceGID: netip.MustParseAddr("fe80::1"), DestGID: netip.MustParseAddr("fe80::2")}
}

func lrh() *layers.LRH { return &layers.LRH{VirtualLane: 1, ServiceLevel: 2, DestLID: 3, SourceLID: 4} }

var carriers = []carrier{
	{"IPv4", func() stack { return stack{ipv4(), udp()} }, map[int]byte{1: 0xFF, 8: 0xFF, 10: 0xFF, 11: 0xFF, 26: 0xFF, 27: 0xFF, 32: 0xFF}, 0},
	{"IPv6", func() stack { return stack{ipv6(), udp()} }, map[int]byte{0: 0x0F, 1: 0xFF, 2: 0xFF, 3: 0xFF, 7: 0xFF, 46: 0xFF, 47: 0xFF, 52: 0xFF}, 0},
	{"RoCEv1", func() stack { return stack{grh()} }, map[int]byte{0: 0x0F, 1: 0xFF, 2: 0xFF, 3: 0xFF, 7: 0xFF, 44: 0xFF}, 0},
	{"local InfiniBand", func() stack { return stack{lrh()} }, map[int]byte{0: 0xF0, 12: 0xFF}, 2},
	{"routed InfiniBand", func() stack { return stack{lrh(), grh()} }, map[int]byte{
		0: 0xF0, 1: 0xFC, 2: 0xFF, 3: 0xFF, 4: 0xF8, 6: 0xFF, 7: 0xFF, 8: 0x0F, 9: 0xFF, 10: 0xFF, 11: 0xFF, 15: 0xFF, 52: 0xFF,
	}, 2},
}

func (c carrier) decode(wire []byte) gopacket.Packet {
	return gopacket.NewPacket(wire, c.outer()[0].LayerType(), gopacket.DecodeOptions{SkipDecodeRecovery: true})
}

func serialize(t rapid.TB, outer stack, inner ...gopacket.SerializableLayer) []byte {
	t.Helper()
	wire, err := layers.Serialize(slices.Concat(outer, inner)...)
	if err != nil {
		t.Fatal(err)
	}
	return wire
}

func write() *layers.BTH {
	return &layers.BTH{
		Opcode: layers.WriteOnly, PKey: 0xFFFF, DestQP: 17, PSN: 100,
		Extensions: layers.Extensions{RETH: layers.RETH{Addr: 0x1000, RKey: 0x1234, Length: 5}},
	}
}

func knownOpcodes() (known []layers.Opcode) {
	for i := range 256 {
		if op := layers.Opcode(i); !strings.HasPrefix(op.String(), "opcode") {
			known = append(known, op)
		}
	}
	return known
}

func drawBTH(t *rapid.T) *layers.BTH {
	flag := func(name string) bool { return rapid.Bool().Draw(t, name) }
	u24 := func(name string) uint32 { return rapid.Uint32Max(1<<24-1).Draw(t, name) }
	op := rapid.SampledFrom(knownOpcodes()).Draw(t, "opcode")
	b := &layers.BTH{
		Opcode: op, Solicited: flag("solicited"), MigReq: flag("migreq"), PKey: rapid.Uint16().Draw(t, "pkey"),
		FECN: flag("fecn"), BECN: flag("becn"), DestQP: u24("qp"), AckReq: flag("ackreq"), PSN: u24("psn"),
	}
	all := rapid.Make[layers.Extensions]().Draw(t, "extensions")
	all.DETH.SourceQP, all.AETH.MSN = u24("source"), u24("msn")
	for i, kind := range []layers.Extension{
		layers.ExtDETH, layers.ExtFETH, layers.ExtRETH, layers.ExtAtomicETH, layers.ExtAETH, layers.ExtAtomicAckETH, layers.ExtImmDt, layers.ExtIETH,
	} {
		if op.Has(kind) {
			reflect.ValueOf(&b.Extensions).Elem().Field(i).Set(reflect.ValueOf(all).Field(i))
		}
	}
	return b
}

// exported returns a layer's own exported fields.
func exported(layer any) map[string]any {
	fields := map[string]any{}
	for field, value := range reflect.ValueOf(layer).Elem().Fields() {
		if field.IsExported() && field.Name != "BaseLayer" {
			fields[field.Name] = value.Interface()
		}
	}
	return fields
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent, payload := drawBTH(t), rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "payload")
		for _, c := range carriers {
			all := append(c.outer(), sent)
			wire := serialize(t, all, gopacket.Payload(payload))
			packet := c.decode(wire)
			if err := layers.CheckICRC(packet.Layers()...); err != nil || (len(wire)-c.trailer)%4 != 0 {
				t.Fatalf("%s: %v in %v", c.name, err, packet)
			}
			for i, want := range all {
				if got := packet.Layers()[i]; got.LayerType() >= layers.LayerTypeBTH && !reflect.DeepEqual(exported(got), exported(want)) {
					t.Fatalf("%s: decoded %v, want %v", c.name, exported(got), exported(want))
				}
			}
			if got := packet.Layer(layers.LayerTypeBTH).LayerPayload(); !bytes.Equal(got, payload) {
				t.Fatalf("%s: payload %x, want %x", c.name, got, payload)
			}
		}
	})
}

func TestICRCCoversExactlyTheInvariantBits(t *testing.T) {
	for _, c := range carriers {
		wire := serialize(t, c.outer(), write(), gopacket.Payload("hello"))
		for at := range len(wire) - c.trailer {
			for bit := byte(1); bit != 0; bit <<= 1 {
				wire[at] ^= bit
				packet := gopacket.NewPacket(wire, c.outer()[0].LayerType(), gopacket.Default)
				err := layers.CheckICRC(packet.Layers()...)
				wire[at] ^= bit
				if variant := c.variant[at]&bit != 0; (err == nil) != variant {
					t.Errorf("%s: flipping bit %#02x of byte %d gives %v", c.name, bit, at, err)
				}
			}
		}
	}
}

// The packet is the InfiniBand specification's CRC example, as recalled; it was not captured.
func TestLocalInfiniBandCRCs(t *testing.T) {
	const want = "7012375c000e17d2" + "0a2024870087b1b3000dec2a" + "01710a1c015d400238f27a050000000e" +
		"bb884d85fd5cfba4728bc0690ed4" + "0000" + "9625b75a" + "45fa"
	payload, _ := hex.DecodeString("bb884d85fd5cfba4728bc0690ed4")
	wire := serialize(t, stack{
		&layers.LRH{VirtualLane: 7, ServiceLevel: 1, DestLID: 0x375C, SourceLID: 0x17D2},
		&layers.BTH{
			Opcode: layers.WriteOnly, PKey: 0x2487, DestQP: 0x87B1B3, PSN: 0x0DEC2A,
			Extensions: layers.Extensions{RETH: layers.RETH{Addr: 0x01710A1C015D4002, RKey: 0x38F27A05, Length: 14}},
		},
		gopacket.Payload(payload),
	})
	if got := hex.EncodeToString(wire); got != want {
		t.Errorf("got\n%s, want\n%s", got, want)
	}
}

func TestSnappedPacketsAreTruncatedNotBad(t *testing.T) {
	for _, c := range carriers {
		wire := serialize(t, c.outer(), write(), gopacket.Payload("hello"))
		end := len(wire) - c.trailer
		bthAt := end - 4 - 8 - 28
		for length := bthAt + 12; length < end; length++ {
			packet := c.decode(wire[:length])
			got, ok := packet.Layer(layers.LayerTypeBTH).(*layers.BTH)
			if err := layers.CheckICRC(packet.Layers()...); !ok || !errors.Is(err, layers.ErrTruncated) {
				t.Fatalf("%s cut to %d: %v", c.name, length, err)
			}
			if cut := length < bthAt+28; got.PSN != 100 || got.ExtensionsTruncated != cut || (got.RETH == write().RETH) == cut {
				t.Errorf("%s cut to %d: %v", c.name, length, exported(got))
			}
		}
	}
}

func TestRejectsByName(t *testing.T) {
	routed := carriers[4]
	for _, c := range []struct {
		at    int
		value byte
		want  error
		text  string
	}{
		{0, 0x01, layers.ErrLinkVersion, "wrong link version 1, want 0"},
		{1, 0x01, layers.ErrNextHeader, "wrong next header 1 in the LRH, want 2 (BTH) or 3 (GRH)"},
		{5, 0x01, layers.ErrLength, "wrong length: the LRH gives the packet 4 bytes"},
		{8, 0x40, layers.ErrGRHVersion, "wrong GRH version 4, want 6"},
		{14, 0x11, layers.ErrNextHeader, "wrong next header 0x11 in the GRH, want 0x1b"},
		{13, 30, layers.ErrLength, "wrong length: 30 bytes cannot hold the transport headers, pad and ICRC"},
		{48, 0x15, layers.ErrOpcode, "unknown opcode 0x15"},
		{49, 0x02, layers.ErrTransportVersion, "wrong transport version 2, want 0"},
	} {
		wire := serialize(t, routed.outer(), write())
		wire[c.at] = c.value
		failure := routed.decode(wire).ErrorLayer()
		if failure == nil || !errors.Is(failure.Error(), c.want) || failure.Error().Error() != c.text {
			t.Errorf("got %v, want %s", failure, c.text)
		}
	}
}

func TestRegistered(t *testing.T) {
	for name, packet := range map[string]gopacket.Packet{
		"EtherType": gopacket.NewPacket(serialize(t, stack{ethernet(layers.EthernetTypeRoCEv1), grh(), write()}), base.LinkTypeEthernet, gopacket.Lazy),
		"link type": gopacket.NewPacket(serialize(t, stack{lrh(), grh(), write()}), layers.LinkTypeInfiniBand, gopacket.Lazy),
	} {
		if err := layers.CheckICRC(packet.Layers()...); err != nil || packet.NetworkLayer().NetworkFlow().String() != "fe80::1->fe80::2" {
			t.Errorf("%s: %v in %v", name, err, packet)
		}
	}
}

func TestSerializeRefusesWhatDoesNotFit(t *testing.T) {
	options := ipv4()
	options.Options = []base.IPv4Option{{OptionType: 148, OptionLength: 4, OptionData: []byte{0, 0}}}
	for want, all := range map[string]stack{
		"BTH.PSN is 16777216":         {lrh(), &layers.BTH{PSN: 1 << 24}},
		"LRH.VirtualLane is 16":       {&layers.LRH{VirtualLane: 16}, write()},
		"LRH.PacketLength is 2058":    {lrh(), write(), make(gopacket.Payload, 8192)},
		"GRH.PayloadLength is 65568":  {grh(), write(), make(gopacket.Payload, 65536)},
		"the IP length is 65596":      {ipv4(), udp(), write(), make(gopacket.Payload, 65536)},
		"Control.LocalQPN is":         {&layers.Control{LocalQPN: 1 << 24}},
		"::1 is not IPv4":             {&layers.Control{RemoteIP: netip.IPv6Loopback()}},
		"neither IPv4 options":        {options, udp(), write()},
		"call SetOuterLayersForICRC":  {write()},
		"needs IP and UDP, a GRH or ": {ethernet(0), write()},
	} {
		if _, err := layers.Serialize(all...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestGopacketsOwnSerializer(t *testing.T) {
	ip, port, transport := ipv6(), udp(), write()
	transport.SetOuterLayersForICRC(ip, port)
	if err := port.SetNetworkLayerForChecksum(ip); err != nil {
		t.Fatal(err)
	}
	b := gopacket.NewSerializeBuffer()
	for _, c := range []struct {
		opts gopacket.SerializeOptions
		want error
	}{
		{gopacket.SerializeOptions{FixLengths: true}, layers.ErrICRC},
		{gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, nil},
	} {
		if err := gopacket.SerializeLayers(b, c.opts, ip, port, transport, gopacket.Payload("hello")); err != nil {
			t.Fatal(err)
		}
		if err := layers.CheckICRC(carriers[1].decode(b.Bytes()).Layers()...); !errors.Is(err, c.want) {
			t.Errorf("%+v: %v, want %v", c.opts, err, c.want)
		}
	}
}

func TestControl(t *testing.T) {
	const want = "01" + "000011000012000013000014" + "00000015" + "0000000000000016" + "07" + "c0000201" + "0001000000000017" + "00000018" + "0019"
	sent := &layers.Control{
		QPValid: true, RemoteQPN: 0x11, LocalQPN: 0x12, RemotePSN: 0x13, LocalPSN: 0x14, RKey: 0x15, BaseAddr: 0x16,
		TransferValid: true, Start: true, WithImmediate: true, RemoteIP: netip.MustParseAddr("192.0.2.1"),
		Offset: 1<<48 | 0x17, Length: 0x18, UDPPort: 0x19,
	}
	outer := stack{ipv4(), &base.UDP{SrcPort: 1, DstPort: layers.PortControl}}
	wire := serialize(t, outer, sent)
	got := carriers[0].decode(wire).Layer(layers.LayerTypeControl)
	if hex.EncodeToString(wire[28:]) != want || got == nil || !reflect.DeepEqual(exported(got), exported(sent)) {
		t.Errorf("serialised %x, decoded %v", wire[28:], got)
	}
	newer := serialize(t, outer, make(gopacket.Payload, 64))
	for want, wire := range map[error][]byte{layers.ErrLength: serialize(t, outer, make(gopacket.Payload, 45)), layers.ErrTruncated: newer[:28+44]} {
		if failure := carriers[0].decode(wire).ErrorLayer(); failure == nil || !errors.Is(failure.Error(), want) {
			t.Errorf("got %v, want %v", failure, want)
		}
	}
}

// FuzzLayers holds that decoding never panics, and that whatever decodes whole serialises to a valid
// packet with the same transport headers.
func FuzzLayers(f *testing.F) {
	firsts := []gopacket.LayerType{layers.LayerTypeLRH, layers.LayerTypeGRH, layers.LayerTypeBTH, layers.LayerTypeControl, layers.LayerTypeControl64}
	for _, seed := range []stack{{lrh(), grh(), write()}, {lrh(), write()}, {grh(), write(), gopacket.Payload("hello")}, {&layers.Control{}}} {
		f.Add(serialize(f, seed))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		for _, first := range firsts {
			packet := gopacket.NewPacket(wire, first, gopacket.DecodeOptions{SkipDecodeRecovery: true})
			_ = layers.CheckICRC(packet.Layers()...)
			got, ok := packet.Layer(layers.LayerTypeBTH).(*layers.BTH)
			if !ok || got.Truncated || len(wire) > 60000 {
				continue
			}
			again := carriers[0].decode(serialize(t, carriers[0].outer(), got, gopacket.Payload(got.Payload)))
			if err := layers.CheckICRC(again.Layers()...); err != nil || !reflect.DeepEqual(exported(again.Layer(layers.LayerTypeBTH)), exported(got)) {
				t.Fatalf("%v: %v became %v", err, packet, again)
			}
		}
	})
}
