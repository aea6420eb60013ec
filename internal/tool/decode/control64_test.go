package decode

import (
	"fmt"
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/testenv"
)

// Each field is compared with what the Verilog made of it: its QP table, its transfer part or its reply.
func TestEvery64ByteVectorDecodesAsTheVerilogReadIt(t *testing.T) {
	decode := func(p testenv.Packet64) []object {
		outer := stack{ethernet(base.EthernetTypeIPv4), ipv4(), &base.UDP{SrcPort: base.UDPPort(p.SourcePort), DstPort: base.UDPPort(p.DestPort)}}
		got, err := decodeJSON(t, pcap(little, 1, serialize(t, outer, gopacket.Payload(p.Payload))))
		if err != nil {
			t.Fatal(err)
		}
		return got
	}
	opens := 0
	for i, v := range testenv.Vectors64(t) {
		expect := func(got object, want map[string]any) {
			for key, value := range want {
				if got["datagram64."+key] != fmt.Sprint(value) || got["frame"] != "1" {
					t.Errorf("line %d: %s is not %v in %v", i+1, key, value, got)
				}
			}
		}
		got := decode(v.Packet64)
		found := len(got) == 1 && got[0]["datagram64.request"] != ""
		if found != (len(v.Payload) == datagram.Size64 && v.DestPort == datagram.Port) {
			t.Fatalf("line %d decodes as %v", i+1, got)
		} else if !found || v.Case == "wrong-ip" {
			continue
		}
		request := got[0]
		expect(request, map[string]any{"txmeta_valid": len(v.TX) == 1})
		for _, tx := range v.TX {
			length := tx.Length | uint32(v.Payload[55]&3) // the Verilog drops two bits that the wire holds
			expect(request, map[string]any{
				"start": tx.Start, "rem_qpn": tx.QPN, "immediate": tx.Immediate, "write": tx.Write, "length": length, "count": tx.Count, "gap": tx.Gap,
			})
		}
		for _, r := range v.Replies {
			reply := decode(r)[0]
			expect(reply, map[string]any{"qp_info_valid": true, "ack_valid": true, "reply": r.Payload[0] >> 5, "listen_port": datagram.Port})
			if code := reply["datagram64.reply"]; code == "2" || code == "3" { // the rest is stale
				continue
			}
			expect(request, map[string]any{"qp_info_valid": true, "request": reply["datagram64.request"], "loc_ip": r.DestIP, "listen_port": r.DestPort})
			for _, q := range v.QPs {
				if r.Payload[0] != 0x33 || fmt.Sprint(q.QPN) != reply["datagram64.loc_qpn"] {
					continue
				}
				opens++
				expect(request, map[string]any{"request": 1, "loc_qpn": q.PeerQPN, "loc_psn": q.PSN, "loc_r_key": q.RKey, "loc_base_addr": "0x" + q.Base})
				expect(reply, map[string]any{"rem_qpn": q.PeerQPN, "rem_psn": q.PSN, "rem_r_key": q.RKey, "rem_base_addr": "0x" + q.Base, "rem_ip": q.PeerIP})
			}
		}
	}
	if opens < 50 {
		t.Errorf("only %d opens were compared", opens)
	}
}
