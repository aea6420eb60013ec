package icrc

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/roced/roced/internal/testenv"
)

// wholePackets returns the IPv4 packets of a capture that are not cut short.
func wholePackets(t *testing.T, path string) (packets [][]byte) {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	reader, err := pcapgo.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	for {
		frame, _, err := reader.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return packets
		} else if err != nil {
			t.Fatal(err)
		}
		ip := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default).NetworkLayer()
		packet := append(ip.LayerContents(), ip.LayerPayload()...)
		if len(packet) == int(binary.BigEndian.Uint16(packet[2:])) {
			packets = append(packets, packet)
		}
	}
}

func TestCapturedPacketsAreValid(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testenv.Shared(t, "data/captures"), "*.pcap"))
	if err != nil {
		t.Fatal(err)
	}
	eachKernel(t, func(t *testing.T) {
		checked := 0
		for _, path := range paths {
			for i, packet := range wholePackets(t, path) {
				checked++
				if !valid(packet) {
					t.Errorf("%s: whole packet %d is refused", filepath.Base(path), i+1)
				}
			}
		}
		if want := 1004; checked < want {
			t.Errorf("checked %d packets, want at least %d", checked, want)
		}
	})
}
