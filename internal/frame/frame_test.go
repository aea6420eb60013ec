package frame_test

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"pgregory.net/rapid"

	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
)

func drawBytes(t *rapid.T, least, most int) []byte {
	return rapid.SliceOfN(rapid.Byte(), least, most).Draw(t, "bytes")
}

func drawFields(t *rapid.T) frame.Fields {
	size := rapid.SampledFrom([]int{4, 16}).Draw(t, "address size")
	source, _ := netip.AddrFromSlice(append([]byte{0x20}, drawBytes(t, size-1, size-1)...))
	destination, _ := netip.AddrFromSlice(append([]byte{0xFD}, drawBytes(t, size-1, size-1)...))
	return frame.Fields{
		DestinationMAC: [6]byte(drawBytes(t, 6, 6)), SourceMAC: [6]byte(drawBytes(t, 6, 6)),
		Tag: rapid.OneOf(rapid.Just[uint16](0), rapid.Uint16()).Draw(t, "tag"), Source: source, Destination: destination,
		TrafficClass: rapid.Byte().Draw(t, "class"), HopLimit: rapid.Byte().Draw(t, "hops"), FlowLabel: rapid.Uint32Max(1<<20-1).Draw(t, "label"),
		SourcePort: rapid.Uint16().Draw(t, "source port"), DestinationPort: rapid.Uint16().Draw(t, "destination port"),
	}
}

// reference is the frame as gopacket builds it, padded to Ethernet's least size, and its UDP checksum, which
// is zero in the frame.
func reference(f frame.Fields, id uint16, payload []byte) (b []byte, udpChecksum uint16) {
	ethernet := &layers.Ethernet{DstMAC: f.DestinationMAC[:], SrcMAC: f.SourceMAC[:], EthernetType: layers.EthernetTypeIPv6}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv6{
		Version: 6, TrafficClass: f.TrafficClass, FlowLabel: f.FlowLabel, HopLimit: f.HopLimit,
		NextHeader: layers.IPProtocolUDP, SrcIP: f.Source.AsSlice(), DstIP: f.Destination.AsSlice(),
	}
	udpAt := 14 + 40
	if f.Destination.Is4() {
		ethernet.EthernetType, udpAt = layers.EthernetTypeIPv4, 14+20
		ip = &layers.IPv4{
			Version: 4, TOS: f.TrafficClass, Id: id, Flags: layers.IPv4DontFragment, TTL: f.HopLimit,
			Protocol: layers.IPProtocolUDP, SrcIP: f.Source.AsSlice(), DstIP: f.Destination.AsSlice(),
		}
	}
	stack := []gopacket.SerializableLayer{ethernet}
	if f.Tag != 0 {
		stack = append(stack, &layers.Dot1Q{Priority: uint8(f.Tag >> 13), DropEligible: f.Tag>>12&1 != 0, VLANIdentifier: f.Tag & 0xFFF, Type: ethernet.EthernetType})
		ethernet.EthernetType, udpAt = layers.EthernetTypeDot1Q, udpAt+4
	}
	udp, buffer := &layers.UDP{SrcPort: layers.UDPPort(f.SourcePort), DstPort: layers.UDPPort(f.DestinationPort)}, gopacket.NewSerializeBuffer()
	if err := udp.SetNetworkLayerForChecksum(ip); err != nil {
		panic(err)
	}
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buffer, options, append(stack, ip, udp, gopacket.Payload(payload))...); err != nil {
		panic(err)
	}
	clear(buffer.Bytes()[udpAt+6:][:2])
	return buffer.Bytes(), udp.Checksum
}

// checkView compares what Parse accepted with what gopacket decodes.
func checkView(t rapid.TB, b []byte, h frame.Headers, payload []byte) {
	p, n := gopacket.NewPacket(b, layers.LayerTypeEthernet, gopacket.Lazy), h.Network()
	udp, ok := p.TransportLayer().(*layers.UDP)
	if !ok || uint16(udp.DstPort) != n.DestinationPort() || !bytes.Equal(udp.Payload, payload) || !bytes.Equal(p.NetworkLayer().LayerContents(), n.IP()) {
		t.Fatalf("port %d and payload %x in %v", n.DestinationPort(), payload, p)
	}
	ethernet := p.LinkLayer().(*layers.Ethernet)
	tag, tagged := h.Tag()
	if [6]byte(ethernet.SrcMAC) != h.SourceMAC() || [6]byte(ethernet.DstMAC) != h.DestinationMAC() ||
		tagged != (ethernet.EthernetType == layers.EthernetTypeDot1Q) || tagged && p.Layers()[1].(*layers.Dot1Q).VLANIdentifier != tag&frame.VLANMask {
		t.Fatalf("tag %#x or the MACs in %v", tag, p)
	}
	var class uint8
	var id uint16
	switch ip := p.NetworkLayer().(type) {
	case *layers.IPv4:
		class, id = ip.TOS, ip.Id
	case *layers.IPv6:
		class = ip.TrafficClass
	}
	flow := p.NetworkLayer().NetworkFlow()
	source, destination := n.Source(), n.Destination()
	if !bytes.Equal(flow.Src().Raw(), source.AsSlice()) || !bytes.Equal(flow.Dst().Raw(), destination.AsSlice()) || n.ECN() != class&3 || n.ID() != id {
		t.Fatalf("%v to %v, ECN %d, ID %d in %v", source, destination, n.ECN(), n.ID(), p)
	}
}

func TestAgreesWithGopacket(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, id, payload := drawFields(t), rapid.Uint16().Draw(t, "id"), drawBytes(t, 0, 200)
		built := f.Encode(new([frame.MaxHeaders]byte))
		n := built.Network()
		n.Stamp(1, ^id) // as for an earlier packet
		n.Complete(len(payload), id)
		if rapid.Bool().Draw(t, "marked") {
			n.MarkCongested()
			n.SetChecksums()
			f.TrafficClass |= 3
		}
		want, udpChecksum := reference(f, id, payload)
		h, parsed, dropped := frame.Parse(want)
		if dropped != drop.None || !bytes.Equal(h, built) {
			t.Fatalf("%v: built %x, want %x", dropped, built, want)
		}
		checkView(t, want, h, parsed)

		n.SeedUDPChecksum()
		sum := 0
		for i, b := range slices.Concat(n[len(n.IP()):], payload) {
			sum += int(b) << (8 - i%2*8)
		}
		if (sum+int(udpChecksum))%0xFFFF != 0 {
			t.Fatalf("the seed in %x does not lead to checksum %#x", n, udpChecksum)
		}
	})
}

func TestCutsTrainsAsTheyWereSent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, step := drawFields(t), rapid.Uint16Max(1).Draw(t, "ID step")
		train := frame.Train{Stride: rapid.IntRange(16, 40).Draw(t, "stride"), FirstID: rapid.Uint16().Draw(t, "id")}
		h := f.Encode(new([frame.MaxHeaders]byte))
		sent := make([][]byte, rapid.IntRange(3, 6).Draw(t, "count"))
		for i := range sent {
			packet, id := drawBytes(t, train.Stride, train.Stride), train.FirstID+step*uint16(i)
			if i == len(sent)-1 {
				packet = packet[:rapid.IntRange(16, train.Stride).Draw(t, "last")]
			}
			b, _ := reference(f, id, packet)
			end := len(packet) - icrc.Size
			binary.LittleEndian.PutUint32(packet[end:], icrc.Begin(frame.Headers(b[:len(h)]).Network(), packet[:end]).Sum())
			if i == 1 && rapid.Bool().Draw(t, "damaged") {
				packet[0]++
			}
			sent[i], _ = reference(f, id, packet)
			train.Payload = append(train.Payload, packet...)
		}
		train.DetectFixedID(h.Network())
		if train.Count() != len(sent) {
			t.Fatalf("%d packets, want %d", train.Count(), len(sent))
		}
		for i, want := range sent {
			packet := train.Cut(h.Network(), i, i+1)
			h.Network().SetChecksums()
			if got := slices.Concat(h, packet); !bytes.HasPrefix(want, got) {
				t.Fatalf("packet %d is %x, want %x", i, got, want)
			}
		}
	})
}

var (
	overIPv4 = frame.Fields{Source: netip.MustParseAddr("192.0.2.1"), Destination: netip.MustParseAddr("192.0.2.2")}
	overIPv6 = frame.Fields{Source: netip.MustParseAddr("2001:db8::1"), Destination: netip.MustParseAddr("2001:db8::2"), Tag: 7}
)

func TestNamesWhatIsWrong(t *testing.T) {
	for name, c := range map[string]struct {
		at, flip int
		want     drop.Reason
	}{
		"EtherType": {13, 1, drop.NotRoCE}, "protocol": {23, 1, drop.NotRoCE}, "options": {14, 3, drop.BadIPHeader},
		"IP length": {16, 1, drop.BadIPHeader}, "fragment": {20, 0x20, drop.IPFragment}, "UDP length": {39, 1, drop.BadUDPLength},
	} {
		b, _ := reference(overIPv4, 1, make([]byte, 32))
		b[c.at] ^= byte(c.flip)
		frame.Network(b[14:42]).SetChecksums()
		if _, _, got := frame.Parse(b); got != c.want {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
		b[24]++
		if _, _, got := frame.Parse(b); c.want != drop.NotRoCE && got != drop.BadIPHeader {
			t.Errorf("%s and checksum: %v", name, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, fields := range []frame.Fields{overIPv4, overIPv6} {
		b, _ := reference(fields, 1, make([]byte, 40))
		for size := range len(b) + 1 {
			f.Add(b[:size:size], uint8(15))
		}
	}
	f.Fuzz(func(t *testing.T, b []byte, stride uint8) {
		h, payload, dropped := frame.Parse(b)
		if dropped != drop.None {
			return
		}
		checkView(t, b, h, payload)
		train := frame.Train{Payload: payload, Stride: int(stride) + 1, FirstID: h.Network().ID()}
		train.DetectFixedID(h.Network())
		for i := range train.Count() {
			cut := slices.Clone(h)
			packet := train.Cut(cut.Network(), i, i+1)
			cut.Network().SetChecksums()
			if _, again, dropped := frame.Parse(append(cut, packet...)); dropped != drop.None || !bytes.Equal(again, packet) {
				t.Fatalf("packet %d: %v", i, dropped)
			}
		}
	})
}

func TestNothingAllocates(t *testing.T) {
	b, _ := reference(overIPv4, 1, make([]byte, 64))
	if count := testing.AllocsPerRun(10, func() {
		var room [frame.MaxHeaders]byte
		h, payload, _ := frame.Parse(b)
		train := frame.Train{Payload: payload, Stride: 16}
		train.DetectFixedID(h.Network())
		train.Cut(overIPv4.Encode(&room).Network(), 1, 2)
	}); count != 0 {
		t.Errorf("%v allocations", count)
	}
}
