package decode

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket"

	"github.com/roced/roced/internal/referee"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/layers"
)

func TestRealCapturesBreakNoRule(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data"), "*", "*.pcap"))
	var judged uint64
	for _, path := range paths {
		file, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		var out bytes.Buffer
		var s summary
		if err := Summarize(&out, bytes.NewReader(file), Options{JSON: true, ControlPort: 17185}); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal(out.Bytes(), &s); err != nil || len(s.Violations)+len(s.Doubts) > 0 {
			t.Error(path, err, s.Violations, s.Doubts)
		}
		judged += s.Counts.Judged
	}
	if judged < 1000 {
		t.Errorf("only %d packets were judged", judged)
	}
}

func TestAViolationNamesItsRuleAndFrame(t *testing.T) {
	send := func(text string) []byte {
		return serialize(t, overIPv4(4791), &layers.BTH{Opcode: layers.SendOnly, DestQP: 17}, gopacket.Payload(text))
	}
	first, other := send("the original"), send("another text")
	s, text := summaryOf(t, first, first[:len(first)-9], first[:len(first)-2], other)
	if len(s.Violations) != 1 || !strings.Contains(text, "Violation: frame 4 breaks repeat-equals-original") || strings.Contains(text, "No violation") {
		t.Error(text)
	}
	s, text = summaryOf(t, append([][]byte{first}, slices.Repeat([][]byte{other}, maxListed+3)...)...)
	if len(s.Violations) != maxListed || s.ByRule[referee.RepeatEqualsOriginal] != maxListed+3 || !strings.Contains(text, "3 more packets") {
		t.Error(text)
	}
	damaged := slices.Clone(first)
	damaged[len(damaged)-6]++
	if _, text = summaryOf(t, first, damaged); !strings.Contains(text, "No violation of the transport's rules in the 1 of 2") {
		t.Error(text)
	}
}
