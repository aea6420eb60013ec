package decode

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/gopacket"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/layers"
)

func summaryOf(t *testing.T, frames ...[]byte) (s summary, text string) {
	t.Helper()
	var asJSON, asText bytes.Buffer
	for out, options := range map[*bytes.Buffer]Options{&asJSON: {JSON: true}, &asText: {}} {
		if err := Summarize(out, bytes.NewReader(pcap(little, 1, frames...)), options); err != nil {
			t.Fatal(err)
		}
	}
	if err := json.Unmarshal(asJSON.Bytes(), &s); err != nil {
		t.Fatal(err)
	}
	return s, asText.String()
}

func TestGapsAndRetransmissions(t *testing.T) {
	at := func(op bth.Opcode, psns ...uint32) (frames [][]byte) {
		for _, psn := range psns {
			header := &layers.BTH{Opcode: layers.Opcode(op), DestQP: 17, PSN: psn}
			header.RETH.Length = 10000
			frames = append(frames, serialize(t, overIPv4(4791), header))
		}
		return frames
	}
	for name, c := range map[string]struct {
		frames                       [][]byte
		gaps, skipped, retransmitted uint64
	}{
		"the wrap":                 {at(bth.WriteMiddle, 0xFFFFFE, 0xFFFFFF, 0, 1), 0, 0, 0},
		"go back N":                {at(bth.WriteMiddle, 1, 4, 5, 2, 3, 4, 5, 6), 1, 2, 4},
		"READs at path MTU 1024":   {at(bth.ReadRequest, 0, 10, 20), 0, 0, 0},
		"READs at path MTU 4096":   {at(bth.ReadRequest, 0, 3, 6), 0, 0, 0},
		"a lost READ":              {at(bth.ReadRequest, 0, 80), 1, 40, 0},
		"merged and repeated ACKs": {at(bth.Acknowledge, 5, 50, 50), 0, 0, 0},
		"answers far apart":        {at(bth.ReadResponseOnly, 5, 50), 0, 0, 0},
		"a lost READ response":     {append(at(bth.ReadResponseFirst, 5), at(bth.ReadResponseMiddle, 7, 6)...), 1, 1, 1},
		"requests among answers":   {append(at(bth.ReadResponseOnly, 900), at(bth.SendOnly, 1, 2)...), 0, 0, 0},
		"datagrams":                {at(bth.SendOnly.On(bth.UD), 9, 1, 5), 0, 0, 0},
	} {
		s, text := summaryOf(t, c.frames...)
		if f := s.Flows[0]; f.Gaps != c.gaps || f.SkippedPSNs != c.skipped || f.Retransmitted != c.retransmitted ||
			strings.Contains(text, "No gap") != (c.gaps+c.retransmitted == 0) {
			t.Errorf("%s: %+v\n%s", name, f, text)
		}
	}
}

func TestNAKsAndBadICRCsAreExplained(t *testing.T) {
	nak := func(syndrome bth.Syndrome) []byte {
		header := &layers.BTH{Opcode: layers.Opcode(bth.Acknowledge), DestQP: 18}
		header.AETH.Syndrome = layers.Syndrome(syndrome)
		return serialize(t, overIPv4(4791), header)
	}
	bad := serialize(t, overIPv4(4791), &layers.BTH{Opcode: layers.SendOnly, DestQP: 17}, gopacket.Payload("8 bytes."))
	bad[len(bad)-1] ^= 1
	s, text := summaryOf(t, nak(bth.Ack), nak(bth.NakSequence), nak(bth.RNRNak(3)), nak(bth.RNRNak(0)), nak(bth.NakRemoteAccess), bad, bad[:50])
	if got := fmt.Sprint(s.Packets, s.Unreadable, s.Flows[0].NAKs, s.Flows[1].PayloadBytes); got != "7 1 map[remote_access_error:1 rnr:2 sequence_error:1] 8" {
		t.Error(got)
	}
	for _, want := range []string{"2 NAKs (rnr): it had no receive posted", "QP 0x000011: 1 packets have a bad ICRC, first at frame 6"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from\n%s", want, text)
		}
	}
}

func TestOneFlowTooManyIsOnlyCounted(t *testing.T) {
	s := newSummary()
	for qpn := range uint32(MaxFlows + 1) {
		s.add(&packet{DestQP: qpn})
	}
	if len(s.Flows) != MaxFlows || s.PastFlowLimit != 1 {
		t.Error(len(s.Flows), s.PastFlowLimit)
	}
}
