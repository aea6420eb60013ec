package layers_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/layers"
)

// Debian's scapy knows the ICRC only over IPv4.
func TestScapyComputesTheSameLengthsAndICRC(t *testing.T) {
	const python = "/usr/bin/python3"
	if exec.Command(python, "-c", "import scapy").Run() != nil {
		testenv.Lacks(t, "python3-scapy")
	}
	var frames, want strings.Builder
	for i, op := range knownOpcodes() {
		transport, payload := write(), bytes.Repeat([]byte{byte(i)}, 16+i)
		transport.Opcode, transport.BECN, transport.PSN = op, i%2 == 0, 0xFFFFFF-uint32(i)
		frame := serialize(t, stack{ethernet(base.EthernetTypeIPv4), ipv4(), udp(), transport, gopacket.Payload(payload)})
		fmt.Fprintf(&frames, "%x\n", frame)
		fmt.Fprintf(&want, "%d %d 17 %d %x\n", op, -len(payload)&3, transport.PSN, frame)
	}
	scapy := exec.Command(python, "testdata/rebuild.py")
	scapy.Stdin, scapy.Stderr = strings.NewReader(frames.String()), t.Output()
	if got, err := scapy.Output(); err != nil || string(got) != want.String() {
		t.Errorf("%v: scapy says\n%s\nwant\n%s", err, got, &want)
	}
}

func TestCapturedPacketsSerializeToTheSameBytes(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data/captures"), "*.pcap"))
	compared := 0
	for _, path := range paths {
		file, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		frames, err := pcapgo.NewReader(bytes.NewReader(file))
		if err != nil {
			t.Fatal(err)
		}
		for packet := range gopacket.NewPacketSource(frames, frames.LinkType()).Packets() {
			transport := packet.Layer(layers.LayerTypeBTH).(*layers.BTH)
			if transport.Truncated {
				continue
			}
			ip, port := packet.NetworkLayer().(*base.IPv4), packet.TransportLayer().(*base.UDP)
			want := slices.Concat(ip.Contents, ip.Payload)
			want[len(ip.Contents)+len(port.Contents)+4] &= 0xC0 // Huawei sets a reserved bit, which the ICRC masks
			ip.Length, ip.Checksum, port.Length, transport.PadCount, transport.ICRC = 0, 0, 0, 0, 0
			if got := serialize(t, stack{ip, port, transport, gopacket.Payload(transport.Payload)}); !bytes.Equal(got, want) {
				t.Fatalf("%s: got\n%x, want\n%x", path, got, want)
			}
			compared++
		}
	}
	if t.Logf("compared %d packets", compared); compared < 900 {
		t.Error("too few")
	}
}
