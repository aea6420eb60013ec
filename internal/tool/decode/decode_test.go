package decode

import (
	"bytes"
	"encoding/hex"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/layers"
)

func with(frame []byte, at int, value byte) []byte {
	frame = bytes.Clone(frame)
	frame[at] = value
	return frame
}

func TestOneFrame(t *testing.T) {
	const bthAt = 14 + 20 + 8
	write := writeFrame(t, overIPv4(4791)...)
	v1 := writeFrame(t, ethernet(layers.EthernetTypeRoCEv1), grh())
	native := writeFrame(t, lrh())
	control := serialize(t, overIPv4(17185), make(gopacket.Payload, 44))
	newer := serialize(t, overIPv4(17185), make(gopacket.Payload, 64))
	options := slices.Concat([]byte{0x46}, with(write, 17, write[17]+4)[15:34], []byte{1, 1, 1, 1}, write[34:])

	for _, c := range []struct {
		name  string
		link  linkType
		frame []byte
		json  object // "" for a key that must be absent; nil for no line
		text  string
	}{
		{"whole", 1, write, object{"icrc": "ok", "payload_length": "5", "dscp": "26", "ecn": "3", "aeth.msn": ""}, "ecn=CE addr=0xf122232425262728 r_key=0x292a2b2c length=758001440 payload=5 icrc=ok"},
		{"with an FCS", 1, append(bytes.Clone(write), 1, 2, 3, 4), object{"icrc": "ok", "payload_length": "5"}, "icrc=ok"},
		{"corrupted", 1, with(write, bthAt+28, 'j'), object{"icrc": "bad", "opcode": "10"}, "icrc=bad"},
		{"snapped in the ICRC", 1, write[:len(write)-1], object{"icrc": "truncated", "payload_length": "5", "reth.r_key": "690629420"}, "icrc=truncated"},
		{"snapped in the RETH", 1, write[:bthAt+20], object{"icrc": "truncated", "dest_qp": "66051", "reth.r_key": ""}, "icrc=truncated"},
		{"snapped in the BTH", 1, write[:bthAt+11], object{"icrc": "truncated", "opcode": ""}, "error: truncated within the BTH"},
		{"snapped before the BTH", 1, write[:bthAt], object{"icrc": "truncated"}, "error: truncated within the BTH"},
		{"empty", 1, serialize(t, overIPv4(4791)), object{"icrc": ""}, "error: wrong length: 0 bytes"},
		{"opcode", 1, with(write, bthAt, 0x1F), object{"error": "unknown opcode 0x1f", "src": "192.0.2.1"}, "error: unknown opcode 0x1f"},
		{"transport version", 1, with(write, bthAt+1, 1), object{"error": "wrong transport version 1, want 0"}, "wrong transport version"},
		{"IPv4 options", 101, options, object{"icrc": "bad", "opcode": "10"}, "neither IPv4 options"},
		{"RNR NAK", 1, serialize(t, overIPv4(4791), transport(layers.Acknowledge)), object{"aeth.syndrome_name": "RNR NAK"}, "RNR NAK wait=1.28ms"},
		{"FLUSH", 1, serialize(t, overIPv4(4791), transport(layers.Flush)), object{"feth.scope": "1", "feth.placement": "2", "reth.r_key": "690629420"}, "scope=1 placement=2"},
		{"only from port 4791", 1, serialize(t, stack{ethernet(base.EthernetTypeIPv4), ipv4(), &base.UDP{SrcPort: 4791, DstPort: 9}}, gopacket.Payload(write[bthAt:])), nil, ""},
		{"a fragment", 1, with(write, 14+6, 0x20), nil, ""},
		{"ARP", 1, with(write, 13, 0x06), nil, ""},
		{"RoCEv1", 1, v1, object{"protocol": "rocev1", "icrc": "ok", "src_port": ""}, "fe80::1 > fe80::2 rocev1 RC_RDMA_WRITE_ONLY"},
		{"GRH version", 1, with(v1, 14, 0x40), object{"error": "wrong GRH version 4, want 6"}, "wrong GRH version"},
		{"GRH next header", 1, with(v1, 20, 17), object{"protocol": "rocev1"}, "wrong next header 0x11"},
		{"InfiniBand", 247, native, object{"protocol": "infiniband", "icrc": "ok", "payload_length": "5"}, "lid:4 > lid:3 infiniband"},
		{"InfiniBand without its VCRC", 247, native[:len(native)-2], object{"icrc": "ok"}, "icrc=ok"},
		{"link version", 247, with(native, 0, 2), object{"error": "wrong link version 2, want 0"}, "wrong link version"},
		{"LRH next header", 247, with(native, 1, 0), object{"protocol": "infiniband"}, "wrong next header 0"},
		{"ERF with an extension", 197, erf(0x80|21, make([]byte, 8), native), object{"icrc": "ok"}, "icrc=ok"},
		{"ERF Ethernet", 197, erf(2, []byte{0, 0}, write), object{"icrc": "ok"}, "icrc=ok"},
		{"loopback", 0, slices.Concat([]byte{2, 0, 0, 0}, write[14:]), object{"icrc": "ok"}, "icrc=ok"},
		{"idle datagram", 1, control, object{"start_transfer": "false"}, "neither valid bit"},
		{"snapped datagram", 1, control[:80], object{"protocol": "control", "start_transfer": ""}, "registers may be stale"},
		{"newer datagram snapped to 44", 1, newer[:len(control)], object{"protocol": "control", "datagram64": ""}, "truncated within the 64-byte"},
	} {
		t.Run(c.name, func(t *testing.T) {
			file := pcap(little, c.link, c.frame)
			objects, err := decodeJSON(t, file)
			if err != nil || len(objects) != min(1, len(c.json)) {
				t.Fatalf("%v, %v", objects, err)
			}
			for key, want := range c.json {
				if objects[0][key] != want {
					t.Errorf("%s is not %q in %v", key, want, objects[0])
				}
			}
			var text strings.Builder
			err = Run(&text, bytes.NewReader(file), Options{ControlPort: 17185})
			if err != nil || !strings.Contains(text.String(), c.text) || (text.Len() == 0) != (c.text == "") {
				t.Errorf("%v: got %q, want %q", err, &text, c.text)
			}
		})
	}
}

func TestControlDatagramsAgreeWithTheVerilog(t *testing.T) {
	lines, err := os.ReadFile(testenv.Shared(t, "data/connmgr-vectors.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	frames, want := map[string][][]byte{}, map[string][]object{}
	for _, v := range parseObjects(t, lines) {
		seq, accepted := v["seq"], v["accepted"] == "true"
		port, _ := strconv.Atoi(v["dst_port"])
		payload, _ := hex.DecodeString(v["payload"])
		frames[seq] = append(frames[seq], serialize(t, overIPv4(base.UDPPort(port)), gopacket.Payload(payload)))
		for _, key := range []string{"seq", "accepted", "dst_port", "payload"} {
			delete(v, key)
		}
		if v["frame"] = strconv.Itoa(len(frames[seq])); accepted {
			want[seq] = append(want[seq], v)
		}
	}
	if len(want) == 0 {
		t.Fatal("no vectors")
	}
	for seq := range frames {
		got, err := decodeJSON(t, pcap(little, 1, frames[seq]...))
		got = slices.DeleteFunc(got, func(o object) bool { return o["protocol"] != "" }) // those sent to port 4791, or of 64 bytes
		if err != nil || !slices.EqualFunc(got, want[seq], maps.Equal) {
			t.Errorf("%s: %v: got\n%v, want\n%v", seq, err, got, want[seq])
		}
	}
}

// FuzzFrame spends all its effort on the dissector, which FuzzFile seldom reaches.
func FuzzFrame(f *testing.F) {
	for _, e := range encapsulations(f) {
		f.Add(uint16(e.link), e.wrap(transport(layers.WriteOnlyImm), gopacket.Payload("hello")))
	}
	f.Add(uint16(1), serialize(f, overIPv4(17185), &layers.Control{QPValid: true, TransferValid: true}))
	f.Add(uint16(1), cmFrame(f, request("192.0.2.1", "192.0.2.2")))
	f.Fuzz(func(t *testing.T, link uint16, data []byte) {
		if !linkType(link).supported() {
			return
		}
		r := newDissector(17185).dissect(1, frame{link: linkType(link), data: data})
		if r != nil && strings.ContainsAny(r.String(), "\n\x1b") {
			t.Fatalf("%q is not one plain line", r)
		}
		if p, ok := r.(*packet); ok && (p.PayloadLength < 0 || p.ICRC == "ok" && p.PayloadLength > len(data)) {
			t.Fatalf("impossible payload length: %v", p)
		}
	})
}
