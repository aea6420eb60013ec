package testenv

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"net/netip"
	"os"
	"testing"
)

// Vector64 is a 64-byte control datagram, and what the FPGA's Verilog did with it in simulation.
type Vector64 struct {
	Packet64
	// Seq changes at each power-on.
	Seq, Case string
	Replies   []Packet64
	TX        []struct {
		Start, Immediate, Write bool
		QPN, Length, Count, Gap uint32
	}
	QPs []struct {
		QPN, PSN uint32
		State    string
		PeerQPN  uint32     `json:"peer_qpn"`
		RKey     uint32     `json:"r_key"`
		Base     string     // hex
		PeerIP   netip.Addr `json:"peer_ip"`
	}
}

// Packet64 is a UDP datagram of a Vector64.
type Packet64 struct {
	SourcePort uint16     `json:"src_port"`
	DestIP     netip.Addr `json:"dst_ip"`
	DestPort   uint16     `json:"dst_port"`
	Payload    hexBytes
}

type hexBytes []byte

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.AppendDecode(nil, text)
	return err
}

// Vectors64 reads the reference vectors, in order.
func Vectors64(t testing.TB) (vectors []Vector64) {
	t.Helper()
	file, err := os.ReadFile(Shared(t, "data/fpga/vectors-64.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(file) {
		var v Vector64
		if err := json.Unmarshal(line, &v); err != nil {
			t.Fatal(err)
		}
		vectors = append(vectors, v)
	}
	if len(vectors) < 300 {
		t.Fatalf("only %d vectors", len(vectors))
	}
	return vectors
}
