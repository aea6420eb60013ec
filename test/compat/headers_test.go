package compat_test

import (
	"bytes"
	"net"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/roced/roced/layers"
)

type stack = []gopacket.SerializableLayer

// These packets have the fields of roced decode that a release's capture lacks.
func TestRareHeadersDecodeTheSame(t *testing.T) {
	t.Setenv("TZ", "UTC")
	const infiniBand base.LinkType = 247
	extensions := layers.Extensions{FETH: 0x12, RETH: layers.RETH{Addr: 1 << 40, RKey: 7, Length: 8}, IETH: 9}
	control := &layers.Control{
		QPValid: true, RemoteQPN: 17, LocalQPN: 18, RemotePSN: 1, LocalPSN: 2, RKey: 3, BaseAddr: 4,
		TransferValid: true, Start: true, RemoteIP: netip.MustParseAddr("192.0.2.1"), Offset: 5, Length: 6, UDPPort: 4791,
	}
	files := map[string]string{
		"rare-ethernet.json": pcapOf(t, base.LinkTypeEthernet,
			tagged(layers.PortRoCEv2, &layers.BTH{Opcode: layers.Flush, DestQP: 17, Extensions: extensions}),
			tagged(layers.PortRoCEv2, &layers.BTH{Opcode: layers.SendOnlyInvalidate, DestQP: 17, PSN: 1, Extensions: extensions}),
			tagged(layers.PortRoCEv2, gopacket.Payload("short")),
			tagged(layers.PortControl, control),
			tagged(layers.PortControl, gopacket.Payload("short"))),
		"rare-infiniband.json": pcapOf(t, infiniBand, stack{
			&layers.LRH{VirtualLane: 1, ServiceLevel: 2, NextHeader: layers.LRHNextHeaderBTH, DestLID: 3, SourceLID: 4},
			&layers.BTH{Opcode: layers.SendOnly, DestQP: 17},
		}),
	}
	eachRelease(t, func(t *testing.T, folder string) {
		for name, file := range files {
			holdOutput(t, filepath.Join(folder, name), "decode", "--json", file)
		}
	})
}

func tagged(port base.UDPPort, payload gopacket.SerializableLayer) stack {
	return stack{
		&base.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, EthernetType: base.EthernetTypeDot1Q},
		&base.Dot1Q{VLANIdentifier: 5, Type: base.EthernetTypeIPv4},
		&base.IPv4{Version: 4, TTL: 64, Protocol: base.IPProtocolUDP, SrcIP: net.IP{192, 0, 2, 1}, DstIP: net.IP{192, 0, 2, 2}},
		&base.UDP{SrcPort: 50000, DstPort: port},
		payload,
	}
}

// pcapOf writes a file, and returns its path.
func pcapOf(t *testing.T, link base.LinkType, packets ...stack) string {
	var file bytes.Buffer
	w := pcapgo.NewWriter(&file)
	must(t, w.WriteFileHeader(1500, link))
	for _, packet := range packets {
		frame, err := layers.Serialize(packet...)
		must(t, err)
		must(t, w.WritePacket(gopacket.CaptureInfo{Timestamp: time.Unix(1, 0), CaptureLength: len(frame), Length: len(frame)}, frame))
	}
	return temporary(t, file.String())
}
