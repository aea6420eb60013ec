package datagram

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"maps"
	"os"
	"strconv"
	"testing"

	"github.com/roced/roced/internal/testenv"
)

// The vectors come from simulating the Verilog.
func TestAgreesWithTheVerilog(t *testing.T) {
	file, err := os.ReadFile(testenv.Shared(t, "data/connmgr-vectors.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	var r Registers
	sequence, number := "", 0
	for line := range bytes.Lines(file) {
		number++
		var v struct {
			Seq, Payload  string
			Port          int `json:"dst_port"`
			Accepted      bool
			MetadataValid bool `json:"metadata_valid"`
			StartTransfer bool `json:"start_transfer"`
			Regs          map[string]string
		}
		if err := json.Unmarshal(line, &v); err != nil {
			t.Fatal(err)
		}
		if v.Seq != sequence {
			sequence, r = v.Seq, Registers{}
		}
		payload, _ := hex.DecodeString(v.Payload)
		d, err := Parse(payload)
		accepted := err == nil && v.Port == Port
		var pulses Pulses
		if accepted {
			pulses = r.Latch(d)
		}
		want := map[string]uint64{}
		for name, digits := range v.Regs {
			want[name], _ = strconv.ParseUint(digits, 16, 64)
		}
		if accepted != v.Accepted || pulses != (Pulses{v.MetadataValid, v.StartTransfer}) || !maps.Equal(byName(r), want) {
			t.Fatalf("line %d: accepted %t, %+v, %x; want %s", number, accepted, pulses, byName(r), line)
		}
	}
	if number < 600 {
		t.Errorf("only %d vectors", number)
	}
}

func byName(r Registers) map[string]uint64 {
	ip := r.Transfer.RemoteIP
	return map[string]uint64{
		"rem_qpn": uint64(r.QP.RemoteQPN), "loc_qpn": uint64(r.QP.LocalQPN),
		"rem_psn": uint64(r.QP.RemotePSN), "loc_psn": uint64(r.QP.LocalPSN),
		"r_key": uint64(r.QP.RKey), "rem_base_addr": r.QP.BaseAddr,
		"rem_addr_offset": r.Transfer.Offset, "rem_addr": r.RemoteAddr(),
		"dma_length": uint64(r.Transfer.Length), "rem_udp_port": uint64(r.Transfer.UDPPort),
		"rem_ip":     uint64(ip[0])<<24 | uint64(ip[1])<<16 | uint64(ip[2])<<8 | uint64(ip[3]),
		"write_type": uint64(bit(r.Transfer.WithImmediate, 1)),
	}
}
