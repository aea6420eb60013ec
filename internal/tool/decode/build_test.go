package decode

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/layers"
)

// This file builds frames and capture files for the tests.

type stack = []gopacket.SerializableLayer

var little, big binary.AppendByteOrder = binary.LittleEndian, binary.BigEndian

func serialize(t testing.TB, outer stack, inner ...gopacket.SerializableLayer) []byte {
	t.Helper()
	wire, err := layers.Serialize(slices.Concat(outer, inner)...)
	if err != nil {
		t.Fatal(err)
	}
	return wire
}

func ethernet(next base.EthernetType) *base.Ethernet {
	return &base.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, EthernetType: next}
}

func ipv4() *base.IPv4 {
	return &base.IPv4{Version: 4, TOS: 107, TTL: 64, Protocol: base.IPProtocolUDP, SrcIP: net.IP{192, 0, 2, 1}, DstIP: net.IP{192, 0, 2, 2}}
}

func ipv6() *base.IPv6 {
	return &base.IPv6{Version: 6, NextHeader: base.IPProtocolUDP, HopLimit: 64, SrcIP: net.ParseIP("2001:db8::1"), DstIP: net.ParseIP("2001:db8::2")}
}

func udp(port base.UDPPort) *base.UDP { return &base.UDP{SrcPort: 0xC000, DstPort: port} }

func grh() *layers.GRH {
	return &layers.GRH{HopLimit: 1, SourceGID: netip.MustParseAddr("fe80::1"), DestGID: netip.MustParseAddr("fe80::2")}
}

func lrh() *layers.LRH { return &layers.LRH{VirtualLane: 1, ServiceLevel: 2, DestLID: 3, SourceLID: 4} }

func overIPv4(port base.UDPPort) stack {
	return stack{ethernet(base.EthernetTypeIPv4), ipv4(), udp(port)}
}

// transport gives every field a value of its own.
func transport(op layers.Opcode) *layers.BTH {
	return &layers.BTH{
		Opcode: op, PKey: 0xFFFF, DestQP: 0x010203, PSN: 0xFF0000 | uint32(op), Solicited: op&1 != 0, MigReq: op&2 != 0, AckReq: op&4 != 0,
		Extensions: layers.Extensions{
			DETH: layers.DETH{QKey: 0x11121314, SourceQP: 0x151617}, FETH: 0x12,
			RETH:      layers.RETH{Addr: 0xF122232425262728, RKey: 0x292A2B2C, Length: 0x2D2E2F20},
			AtomicETH: layers.AtomicETH{Addr: 0xF132333435363738, RKey: 0x393A3B3C, SwapOrAdd: 0xF142434445464748, Compare: 0xF152535455565758},
			AETH:      layers.AETH{Syndrome: 0x2E, MSN: 0x616263}, AtomicAckETH: 0xF172737475767778, ImmDt: 0x81828384, IETH: 0x91929394,
		},
	}
}

func writeFrame(t testing.TB, outer ...gopacket.SerializableLayer) []byte {
	t.Helper()
	return serialize(t, outer, transport(layers.WriteOnly), gopacket.Payload("hello"))
}

func erf(kind byte, extensions, packet []byte) []byte {
	header := append(make([]byte, 8), kind, 0x04)
	for _, field := range []int{16 + len(extensions) + len(packet), 0, len(packet)} {
		header = big.AppendUint16(header, uint16(field))
	}
	return slices.Concat(header, extensions, packet)
}

func words(order binary.AppendByteOrder, values ...uint32) (b []byte) {
	for _, v := range values {
		b = order.AppendUint32(b, v)
	}
	return b
}

func pcap(order binary.AppendByteOrder, link linkType, frames ...[]byte) []byte {
	file := order.AppendUint16(order.AppendUint16(words(order, 0xA1B2C3D4), 2), 4)
	file = append(file, words(order, 0, 0, 65535, uint32(link))...)
	for _, f := range frames {
		file = append(append(file, words(order, 1, 2, uint32(len(f)), uint32(len(f)))...), f...)
	}
	return file
}

func block(order binary.AppendByteOrder, kind uint32, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	body = append(body, make([]byte, -len(body)&3)...)
	length := uint32(len(body) + blockFraming)
	return slices.Concat(words(order, kind, length), body, words(order, length))
}

func section(order binary.AppendByteOrder) []byte {
	return block(order, sectionBlock, order.AppendUint16(words(order, 0x1A2B3C4D), 1), make([]byte, 2), words(order, 1<<32-1, 1<<32-1))
}

func describeInterface(order binary.AppendByteOrder, link linkType, options ...byte) []byte {
	return block(order, interfaceBlock, order.AppendUint16(nil, uint16(link)), make([]byte, 2), words(order, 1<<32-1), options)
}

func enhanced(order binary.AppendByteOrder, index uint32, frame []byte) []byte {
	return block(order, enhancedPacketBlock, words(order, index, 0, 1, uint32(len(frame)), uint32(len(frame))), frame)
}

// object is a line of JSON, flattened: "reth.addr".
type object map[string]string

func (o object) add(prefix string, values map[string]any) object {
	for key, value := range values {
		if nested, ok := value.(map[string]any); ok {
			o.add(key+".", nested)
		} else {
			o[prefix+key] = fmt.Sprint(value)
		}
	}
	return o
}

func parseObjects(t testing.TB, lines []byte) (objects []object) {
	t.Helper()
	for line := range bytes.Lines(lines) {
		decoder := json.NewDecoder(bytes.NewReader(line))
		decoder.UseNumber()
		var values map[string]any
		if err := decoder.Decode(&values); err != nil {
			t.Fatalf("%v in %s", err, line)
		}
		objects = append(objects, object{}.add("", values))
	}
	return objects
}

func decodeJSON(t testing.TB, file []byte) ([]object, error) {
	t.Helper()
	var out bytes.Buffer
	err := Run(&out, bytes.NewReader(file), Options{JSON: true, ControlPort: 17185})
	return parseObjects(t, out.Bytes()), err
}
