package decode

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/testenv"
)

func halves(values ...uint16) (b []byte) {
	for _, v := range values {
		b = big.AppendUint16(b, v)
	}
	return b
}

func inEthernet(next header, parts ...[]byte) []byte {
	return slices.Concat([]byte{2, 0, 0, 0, 0, 9, 2, 0, 0, 0, 0, 8}, halves(uint16(next)), slices.Concat(parts...))
}

// A carrier puts a payload, or the fragment of it at an offset, into an IP packet.
type carrier func(protocol byte, payload []byte, offset int, more bool) []byte

func overOuterIPv4(protocol byte, payload []byte, offset int, more bool) []byte {
	fragment := uint16(offset / 8)
	if more {
		fragment |= 0x2000
	}
	return inEthernet(ipv4Header, halves(0x4500, uint16(20+len(payload)), 7, fragment, 64<<8|uint16(protocol), 0),
		[]byte{198, 51, 100, 1, 198, 51, 100, 2}, payload)
}

func overOuterIPv6(protocol byte, payload []byte, offset int, more bool) []byte {
	if more {
		offset |= 1
	}
	if offset != 0 {
		protocol, payload = 44, slices.Concat(halves(uint16(protocol)<<8, uint16(offset), 0, 7), payload)
	}
	return inEthernet(vlanHeader, halves(99, uint16(ipv6Header), 0x6000, 0, uint16(len(payload)), uint16(protocol)<<8|64),
		halves(0x2001, 0xDB8, 1, 0, 0, 0, 0, 1, 0x2001, 0xDB8, 1, 0, 0, 0, 0, 2), payload)
}

// stuffed makes an HDLC frame for a byte stream, with two bytes in place of the FCS.
func stuffed(parts ...[]byte) []byte {
	stream := []byte{0x7E}
	for _, b := range append(slices.Concat(parts...), 0x7D, 0x7E) {
		if b < 0x20 || b == 0x7D || b == 0x7E {
			stream, b = append(stream, 0x7D), b^0x20
		}
		stream = append(stream, b)
	}
	return append(stream, 0x7E)
}

// mirror is an IP payload that holds a frame, or only that frame's IP packet.
type mirror struct {
	tunnels      string
	protocol     byte
	payload      []byte
	beyondTshark bool
}

func mirrorsOf(frame, packet []byte) map[string]mirror {
	etherType, number, pppProtocol, identifier := uint16(ipv4Header), uint16(1), uint16(0x21), byte(0xCC)
	if packet[0]>>4 == 6 {
		etherType, number, pppProtocol, identifier = uint16(ipv6Header), 2, 0x57, 0x8E
	}
	gre := func(tunnels string, inner []byte, header ...uint16) mirror {
		return mirror{tunnels, protocolGRE, slices.Concat(halves(header...), inner), false}
	}
	udp := func(tunnels string, port uint16, inner []byte, header ...uint16) mirror {
		inner = slices.Concat(halves(header...), inner)
		return mirror{tunnels, protocolUDP, slices.Concat(halves(50000, port, uint16(8+len(inner)), 0), inner), false}
	}
	beyond := func(m mirror) mirror { m.beyondTshark = true; return m }
	snap := slices.Concat(halves(0xAAAA, 0x0300, 0, etherType), packet)
	identified := slices.Concat([]byte{identifier}, packet)
	erspan2 := gre("erspan2", frame, 0x1000, 0x88BE, 0, 1, 0x1000, 1, 0, 0)
	all := map[string]mirror{
		"ERSPAN I":                        gre("erspan1", frame, 0, 0x88BE),
		"ERSPAN II":                       erspan2,
		"ERSPAN II, unnumbered":           beyond(gre("erspan2", frame, 0, 0x88BE, 0x1000, 1, 0, 0)),
		"ERSPAN III":                      gre("erspan3", frame, 0x1000, 0x22EB, 0, 1, 0x2000, 1, 0, 0, 0, 0),
		"ERSPAN III as 0x88BE":            gre("erspan3", frame, 0x1000, 0x88BE, 0, 1, 0x2000, 1, 0, 0, 0, 0),
		"ERSPAN III, subheader":           gre("erspan3", frame, 0, 0x22EB, 0x2000, 1, 0, 0, 0, 1, 0x0C00, 1, 2, 3),
		"ERSPAN III of IP":                beyond(gre("erspan3", packet, 0, 0x22EB, 0x2000, 1, 0, 0, 0, 2<<10)),
		"GRE of IP":                       gre("gre", packet, 0, etherType),
		"GRE with a route":                gre("gre", frame, 0x4000, 0x6558, 0, 0, 0x0800, 4, 1, 2, 0, 0),
		"GRE of MPLS":                     gre("gre mpls", packet, 0, 0x8847, 1, 0x0040, 2, 0x0140),
		"GRE of a pseudowire":             gre("gre mpls", frame, 0, 0x8847, 3, 0x0140, 0, 0),
		"GRE of NSH":                      gre("gre nsh", frame, 0, 0x894F, 0x0FC2, 0x0203, 0, 0x01FF),
		"GRE of Cisco metadata":           gre("gre", packet, 0, 0x8909, etherType, 0x0101, 1, 5),
		"GRE of PPP":                      gre("gre", packet, 0x3081, 0x880B, uint16(4+len(packet)), 1, 0, 1, 0, 1, 0xFF03, pppProtocol),
		"PPP, compressed":                 gre("gre", slices.Concat([]byte{byte(pppProtocol)}, packet), 0, 0x880B),
		"PPP by EtherType":                gre("gre", packet, 0, 0x880B, etherType),
		"PPP of MPLS":                     gre("gre mpls", packet, 0, 0x880B, 0x0281, 2, 0x0140),
		"PPP of OSI":                      gre("gre", identified, 0, 0x880B, 0x0023),
		"PPP, bridged":                    gre("gre", frame, 0, 0x880B, 0x0031, 1),
		"OSI":                             gre("gre", identified, 0, 0x00FE),
		"Frame Relay":                     gre("gre", slices.Concat([]byte{3}, identified), 0, 0x6559, 0x1841),
		"Frame Relay, long address":       gre("gre", identified, 0, 0x6559, 0x1840, 0x0201, 0x0300),
		"Frame Relay of PPP":              gre("gre", packet, 0, 0x6559, 0x1841, 0x03CF, pppProtocol),
		"Frame Relay of SNAP":             gre("gre", packet, 0, 0x6559, 0x1841, 0x0300, 0x8000, 0, etherType),
		"Frame Relay, bridged":            gre("gre", frame, 0, 0x6559, 0x1841, 0x0300, 0x8000, 0x80C2, 7),
		"Cisco's Frame Relay":             gre("gre", packet, 0, 0x6559, 0x1841, etherType),
		"Cisco's Frame Relay, bridged":    gre("gre", frame, 0, 0x6559, 0x1841, 0x6558),
		"Cisco's Frame Relay of OSI":      gre("gre", slices.Concat([]byte{0}, identified), 0, 0x6559, 0x1841, 0xFEFE),
		"HDLC of PPP":                     gre("gre", stuffed(halves(0xFF03, pppProtocol), packet), 0x2000, 0x8881, 0, 1),
		"HDLC after a frame's end":        gre("gre", stuffed(halves(pppProtocol), packet), 0x0080, 0x8881, 0, 1, 0x1122),
		"HDLC with attributes":            gre("gre", stuffed(halves(0xFF03, pppProtocol), packet), 0, 0x88D2, 0x0302, 0x7E7E, 0x8402, 0),
		"GRE of IP, by IPv4's number":     gre("gre", packet, 0, 0x0800),
		"WCCP 2":                          gre("gre", packet, 0, 0x883E, 0, 0),
		"ERSPAN of a VN-Tag":              gre("erspan1", inEthernet(0x8926, halves(1, 2, etherType), packet), 0, 0x88BE),
		"ERSPAN with Arista's long time":  gre("erspan1", inEthernet(0xD28B, halves(1, 0x0010, 1, 2, 3, 4, etherType), packet), 0, 0x88BE),
		"ERSPAN with Arista's short time": gre("erspan1", inEthernet(0xD28B, halves(1, 0x0120, 1, 2, 3, etherType), packet), 0, 0x88BE),
		"ERSPAN of an E-Tag":              gre("erspan1", inEthernet(0x893F, halves(1, 2, 3, etherType), packet), 0, 0x88BE),
		"ERSPAN of a backbone frame":      gre("erspan1", inEthernet(0x88E7, halves(0, 1), frame), 0, 0x88BE),
		"EoIP":                            gre("gre", frame, 0x2001, 0x6400, uint16(len(frame)), 1),
		"Aruba":                           gre("gre", slices.Concat(make([]byte, 22), snap), 0, 0x8200, 0x0801),
		"Aruba with QoS":                  gre("gre", slices.Concat(make([]byte, 24), snap), 0, 0x8370, 0x8801),
		"Mellanox":                        beyond(gre("gre", slices.Concat(make([]byte, 22), frame), 0, 0x8949)),
		"Mellanox, bare":                  beyond(gre("gre", frame, 0, 0x8949)),
		"a chosen protocol":               beyond(gre("gre", frame, 0, 0x1234)),
		"GRE in UDP":                      udp("gre", 4754, frame, 0, 0x6558),
		"MPLS in UDP":                     udp("mpls", 6635, packet, 2, 0x0140),
		"VXLAN":                           udp("vxlan", 4789, frame, 0x0800, 0, 0, 0x0100),
		"VXLAN with a policy":             udp("vxlan", 4789, frame, 0x8800, 5, 0, 0x0100),
		"VXLAN on Linux's port":           udp("vxlan", 8472, frame, 0x0800, 0, 0, 0x0100),
		"GPE of Ethernet":                 udp("vxlan-gpe", 4790, frame, 0x0C00, 3, 0, 0x0100),
		"GPE of IP":                       udp("vxlan-gpe", 4790, packet, 0x0C00, number, 0, 0x0100),
		"GPE of NSH":                      udp("vxlan-gpe nsh", 4790, packet, 0x0C00, 4, 0, 0x0100, 0x0FC2, 0x0200|number, 0, 0x01FF),
		"GPE of MPLS":                     udp("vxlan-gpe mpls", 4790, packet, 0x0C00, 5, 0, 0x0100, 2, 0x0140),
		"Geneve":                          udp("geneve", 6081, frame, 0x0100, 0x6558, 0, 0x0100, 0xFFFF, 0),
		"ERSPAN in VXLAN":                 udp("vxlan erspan2", 4789, overOuterIPv4(protocolGRE, erspan2.payload, 0, false), 0x0800, 0, 0, 0x0100),
		"EtherIP":                         {"etherip", protocolEtherIP, slices.Concat(halves(0x3000), frame), false},
		"Ethernet in IP":                  {"ip", protocolEthernet, frame, false},
	}
	if number == 1 {
		all["WCCP 1"] = gre("gre", packet, 0, 0x883E)
	}
	for _, flags := range []uint16{0, 0x1000, 0x2000, 0x3000, 0x8000, 0x9000, 0xA000, 0xB000} {
		fields := make([]uint16, 2*strings.Count(fmt.Sprintf("%b", flags), "1"))
		all[fmt.Sprintf("GRE with flags %#x", flags)] = gre("gre", frame, append([]uint16{flags, 0x6558}, fields...)...)
	}
	return all
}

// findQP has tshark print the QP of the packet within. It must be told of Linux's port and of the pseudowire's label.
var findQP = strings.Fields("-r - -n -d udp.port==8472,vxlan -d mpls.label==48,pwethcw -T fields -e infiniband.bth.destqp -e frame.protocols")

func TestMirrorsDecodeAsThePacketWithin(t *testing.T) {
	t.Parallel()
	testenv.NeedTools(t, "tshark")
	var frames [][]byte
	var names []string
	var beyond []bool
	fcs := []byte{1, 2, 3, 4}
	for _, packet := range [][]byte{writeFrame(t, ipv4(), udp(4791)), writeFrame(t, ipv6(), udp(4791))} {
		version, _ := rawIP(packet)
		tagged := inEthernet(oldQinQHeader, halves(5, uint16(vlanHeader), 6, uint16(version)), packet, fcs)
		for _, inner := range [][]byte{inEthernet(version, packet), tagged} {
			for name, m := range mirrorsOf(inner, packet) {
				want, _ := decodeJSON(t, pcap(little, 101, packet))
				if want[0]["tunnels"] = "[" + m.tunnels + "]"; bytes.Contains(m.payload, tagged) {
					want[0]["vlans"] = "[5 6]"
				}
				for _, carry := range []carrier{overOuterIPv4, overOuterIPv6} {
					frame := append(carry(m.protocol, m.payload, 0, false), fcs...)
					if got, err := decodeJSON(t, pcap(little, 1, frame)); err != nil || len(got) != 1 || !maps.Equal(got[0], want[0]) {
						t.Fatalf("%s: %v, %v; want %v", name, got, err, want)
					}
					frames, names, beyond = append(frames, frame), append(names, name), append(beyond, m.beyondTshark)
				}
			}
		}
	}
	rows := tsharkRows(t, pcap(little, 1, frames...), findQP)
	for i, name := range names {
		switch found := strings.HasPrefix(rows[i], "0x010203\t"); {
		case !found && !beyond[i]:
			t.Errorf("tshark reads %s as %q", name, rows[i])
		case found && beyond[i]:
			t.Logf("this tshark reads %s too", name)
		}
	}
}

// tshark has no dissector for what these hold, but it agrees on where their headers end.
func TestTsharkLeavesTheSamePayload(t *testing.T) {
	t.Parallel()
	testenv.NeedTools(t, "tshark")
	frame := writeFrame(t, overIPv4(4791)...)
	all := mirrorsOf(frame, frame[14:])
	var frames [][]byte
	for _, name := range []string{"ERSPAN III of IP", "a chosen protocol", "Mellanox, bare"} {
		frames = append(frames, overOuterIPv4(protocolGRE, all[name].payload, 0, false))
	}
	got := tsharkRows(t, pcap(little, 1, frames...), strings.Fields("-r - -n -T fields -e erspan.ft -e data.data"))
	want := []string{fmt.Sprintf("2\t%x", frame[14:]), fmt.Sprintf("\t%x", frame), fmt.Sprintf("\t%x", frame)}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// greProtocols returns those that tshark has a dissector for.
func greProtocols(t *testing.T) (protocols []uint16) {
	for _, row := range tsharkRows(t, nil, []string{"-G", "decodes"}) {
		var protocol uint16
		if _, err := fmt.Sscanf(row, "gre.proto %d", &protocol); err == nil {
			protocols = append(protocols, protocol)
		}
	}
	return protocols
}

// Every GRE payload is tried under every protocol, in a tunnel and in a capture of the tunnel's own interface.
func TestWhateverTsharkFindsInGREIsFound(t *testing.T) {
	t.Parallel()
	testenv.NeedTools(t, "tshark")
	protocols := greProtocols(t)
	var tunnelled, cooked [][]byte
	var names []string
	for _, packet := range [][]byte{writeFrame(t, ipv4(), udp(4791)), writeFrame(t, ipv6(), udp(4791))} {
		version, _ := rawIP(packet)
		for name, m := range mirrorsOf(inEthernet(version, packet), packet) {
			if m.protocol != protocolGRE {
				continue
			}
			size, _ := greSize(m.payload)
			for _, protocol := range protocols {
				tunnelled = append(tunnelled, overOuterIPv4(protocolGRE, slices.Concat(m.payload[:2], halves(protocol), m.payload[4:]), 0, false))
				cooked = append(cooked, slices.Concat(halves(0, 778, 0, 0, 0, 0, 0, protocol), m.payload[size:]))
				names = append(names, fmt.Sprintf("%q as protocol %#04x", name, protocol))
			}
		}
	}
	for link, frames := range map[linkType][][]byte{1: tunnelled, 113: cooked} {
		file := pcap(little, link, frames...)
		objects, err := decodeJSON(t, file)
		if err != nil {
			t.Fatal(err)
		}
		verdicts, compared := map[string]string{}, 0
		for _, o := range objects {
			verdicts[o["frame"]] = o["icrc"]
		}
		for i, row := range tsharkRows(t, file, findQP) {
			if !strings.HasPrefix(row, "0x010203\t") {
				continue
			}
			if compared++; verdicts[fmt.Sprint(i+1)] != "ok" {
				t.Errorf("with link type %d, only tshark reads %s: %s", link, names[i], row)
			}
		}
		if compared < len(protocols) {
			t.Errorf("with link type %d, tshark read only %d frames", link, compared)
		}
	}
}

func TestAFragmentedMirrorIsJoined(t *testing.T) {
	inner := writeFrame(t, overIPv4(4791)...)
	m := mirrorsOf(inner, inner[14:])["ERSPAN II"]
	for _, carry := range []carrier{overOuterIPv4, overOuterIPv6} {
		head, tail := carry(m.protocol, m.payload[:88], 0, true), carry(m.protocol, m.payload[88:], 88, false)
		got, err := decodeJSON(t, pcap(little, 1, head, tail, tail, tail, head, head[:len(head)-2], tail))
		var verdicts []string
		for _, o := range got {
			verdicts = append(verdicts, o["frame"]+" "+o["icrc"])
		}
		if err != nil || fmt.Sprint(verdicts) != "[2 ok 5 ok 6 truncated]" {
			t.Error(verdicts, err)
		}
	}
}

func TestNoPacketsAreNoAllClear(t *testing.T) {
	s, text := summaryOf(t)
	if s.PassedOver != 0 || strings.Contains(text, "No gap") || strings.Contains(text, "No violation") || !strings.Contains(text, "nothing was checked") {
		t.Error(text)
	}
	dns, write := serialize(t, overIPv4(53)), writeFrame(t, overIPv4(4791)...)
	s, text = summaryOf(t, dns, inEthernet(header(base.EthernetTypeARP), make([]byte, 28)), write[:38],
		overOuterIPv4(protocolGRE, make([]byte, 40), 0, false), overOuterIPv4(protocolUDP, make([]byte, 40), 80, false))
	if got := fmt.Sprint(s.PassedOver, s.PassedOverBy); got != "5 map[cut_short:1 ip_fragment:1 other_traffic:2 unknown_tunnel:1]" ||
		!strings.Contains(text, "nothing was checked") || !strings.Contains(text, "2 frames were passed over: they are neither") {
		t.Error(got, text)
	}
	if _, text = summaryOf(t, write[:50]); strings.Contains(text, "No gap") || strings.Contains(text, "No violation") {
		t.Error(text)
	}
}

func TestAWrongIPLengthIsNotBlamedOnTheCapture(t *testing.T) {
	write := writeFrame(t, overIPv4(4791)...)
	be.PutUint16(write[16:], 24)
	s, text := summaryOf(t, write)
	if fmt.Sprint(s.PassedOverBy) != "map[bad_ip_length:1]" || !strings.Contains(text, "malformed") {
		t.Error(s.PassedOverBy, text)
	}
}

func FuzzMirror(f *testing.F) {
	inner := writeFrame(f, overIPv4(4791)...)
	for _, m := range mirrorsOf(inner, inner[14:]) {
		f.Add(overOuterIPv4(m.protocol, m.payload, 0, false), overOuterIPv6(m.protocol, m.payload, 0, false))
		f.Add(overOuterIPv6(m.protocol, m.payload[:48], 0, true), overOuterIPv6(m.protocol, m.payload[48:], 48, false))
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		if s, _ := summaryOf(t, first, second); s.Packets+s.ControlDatagrams+s.PassedOver != 2 {
			t.Fatalf("a frame is not accounted for: %+v", s)
		}
	})
}

// FuzzPeel spends all its effort on the tunnels, and cuts each frame short at every byte.
func FuzzPeel(f *testing.F) {
	inner := writeFrame(f, overIPv4(4791)...)
	for _, m := range mirrorsOf(inner, inner[14:]) {
		f.Add(overOuterIPv4(m.protocol, m.payload, 0, false))
		f.Add(overOuterIPv6(m.protocol, m.payload, 0, true))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var p peeler
		for size := range min(len(frame), 300) + 1 {
			found, _ := p.peel(ethernetHeader, frame[:size:size])
			if _, readable := firstLayers[found]; !readable && reasonNames[found] == "" {
				t.Fatalf("%d bytes give neither a packet nor a reason, but %#x", size, found)
			}
		}
	})
}
