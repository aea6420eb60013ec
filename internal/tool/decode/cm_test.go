package decode

import (
	"bytes"
	"maps"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/layers"
)

// tsharkCMFields maps each of tshark's fields to the key under "cm" that must equal it. The flow
// label is left out: tshark 4.0 shows only 12 of its 20 bits.
var tsharkCMFields = map[string]string{
	"mad.transactionid": "transaction",
	"cm.req":            "local_id", "cm.req.serviceid.dport": "port", "cm.req.localcaguid": "guid", "cm.req.localqpn": "qpn",
	"cm.req.responderres": "responder_resources", "cm.req.initdepth": "initiator_depth", "cm.req.startpsn": "starting_psn",
	"cm.req.remoteresptout": "remote_cm_timeout", "cm.req.localresptout": "local_cm_timeout", "cm.req.retrcount": "retry",
	"cm.req.rnrretrcount": "rnr_retry", "cm.req.maxcmretr": "max_cm_retries", "cm.req.srq": "srq",
	"cm.req.prim_localgid_ipv4": "local_gid", "cm.req.prim_remotegid_ipv4": "remote_gid", "cm.req.prim_localgid": "local_gid",
	"cm.req.prim_tfcclass": "traffic_class", "cm.req.prim_localacktout": "ack_timeout",
	"cm.req.ip_cm.sport": "src_port", "cm.req.ip_cm.sip4": "src", "cm.req.ip_cm.dip4": "dst",
	"cm.req.ip_cm.sip6": "src", "cm.req.ip_cm.dip6": "dst",
	"cm.rep": "local_id", "cm.rep.remotecommid": "remote_id", "cm.rep.localqpn": "qpn", "cm.rep.startpsn": "starting_psn",
	"cm.rep.respres": "responder_resources", "cm.rep.initdepth": "initiator_depth", "cm.rep.tgtackdelay": "ack_delay",
	"cm.rep.rnrretrcount": "rnr_retry", "cm.rep.srq": "srq", "cm.rep.localcaguid": "guid",
	"cm.rtu.localcommid": "local_id", "cm.rtu.remotecommid": "remote_id",
	"cm.rej.localcommid": "local_id", "cm.rej.remotecommid": "remote_id", "cm.rej.msgrej": "answers", "cm.rej.reason": "reason",
	"cm.dreq.localcommid": "local_id", "cm.dreq.remotecommid": "remote_id", "cm.req.remoteqpneecn": "remote_qpn",
	"cm.drsp.localcommid": "local_id", "cm.drsp.remotecommid": "remote_id",
}

// cmAgreesWithTshark returns the fields that tshark found anywhere in the file.
func cmAgreesWithTshark(t *testing.T, file []byte, messages int) map[string]bool {
	t.Helper()
	testenv.NeedTools(t, "tshark")
	fields := slices.Sorted(maps.Keys(tsharkCMFields))
	args := []string{"-r", "-", "-n", "-Y", "infiniband.mad", "-T", "fields", "-E", "occurrence=f"}
	for _, field := range fields {
		args = append(args, "-e", "infiniband."+field)
	}
	rows := tsharkRows(t, file, args)
	ours, err := decodeJSON(t, file)
	ours = slices.DeleteFunc(ours, func(o object) bool { return o["cm.message"] == "" })
	if err != nil || len(ours) != messages || len(rows) != messages {
		t.Fatalf("%v: %d messages, and tshark has %d; want %d", err, len(ours), len(rows), messages)
	}
	found := map[string]bool{}
	for i, row := range rows {
		for column, value := range strings.Split(row, "\t") {
			if field := fields[column]; value != "" {
				if found[field] = true; canonical(value) != canonical(ours[i]["cm."+tsharkCMFields[field]]) {
					t.Errorf("%s is %s for tshark, but %v", field, value, ours[i])
				}
			}
		}
	}
	return found
}

func TestCapturedCMAgreesWithTshark(t *testing.T) {
	t.Parallel()
	testenv.NeedTools(t, "mergecap")
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data/captures"), "*-cm-*.pcap"))
	merged, err := exec.Command("mergecap", append([]string{"-a", "-F", "pcapng", "-w", "-"}, paths...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	cmAgreesWithTshark(t, merged, 30)
}

func cmFrame(t testing.TB, message layers.CMMessage) []byte {
	outer := overIPv4(4791)
	if req, ok := message.(*layers.CMREQ); ok && req.LocalGID.Is6() { // tshark reads GIDs by the carrier's IP version
		outer = stack{ethernet(base.EthernetTypeIPv6), ipv6(), udp(4791)}
	}
	return serialize(t, outer, &layers.BTH{
		Opcode: layers.UD | layers.SendOnly, PKey: 0xFFFF, DestQP: layers.QPNManagement,
		Extensions: layers.Extensions{DETH: layers.DETH{QKey: layers.QKeyManagement, SourceQP: layers.QPNManagement}},
	}, &layers.CM{TransactionID: 0xF102030405060708, Message: message})
}

func request(source, destination string) *layers.CMREQ {
	req := &layers.CMREQ{
		LocalID: 0x11121314, ServiceID: layers.CMSpaceTCP + 7174, GUID: 0xF122232425262728, QPN: 0x313233, StartingPSN: 0x414243,
		ResponderResources: 5, InitiatorDepth: 6, RemoteTimeout: 21, LocalTimeout: 19, RetryCount: 3, RNRRetryCount: 4, MaxRetries: 13,
		SRQ: true, MTU: 3, FlowLabel: 0xABCDE, TrafficClass: 106, AckTimeout: 17,
		LocalGID: netip.MustParseAddr(source), RemoteGID: netip.MustParseAddr(destination),
	}
	layers.CMIPHeader{Source: netip.AddrPortFrom(req.LocalGID, 40000), Destination: req.RemoteGID}.Put(req.Private[:])
	copy(req.Private[layers.CMIPHeaderSize:], "\n\x00\x1b")
	return req
}

func TestSerializedCMAgreesWithTshark(t *testing.T) {
	t.Parallel()
	var frames [][]byte
	for _, message := range []layers.CMMessage{
		request("192.0.2.1", "192.0.2.2"), request("2001:db8::1", "2001:db8::2"),
		&layers.CMREP{LocalID: 1, RemoteID: 2, QPN: 3, StartingPSN: 4, ResponderResources: 5, InitiatorDepth: 6, AckDelay: 15, RNRRetryCount: 3, SRQ: true, GUID: 9},
		&layers.CMREJ{LocalID: 1, RemoteID: 2, Answers: 2, Reason: 28},
		&layers.CMRTU{LocalID: 1, RemoteID: 2}, &layers.CMDREQ{LocalID: 1, RemoteID: 2, RemoteQPN: 3}, &layers.CMDREP{LocalID: 1, RemoteID: 2},
	} {
		frames = append(frames, cmFrame(t, message))
	}
	found := cmAgreesWithTshark(t, pcap(little, 1, frames...), len(frames))
	for field := range tsharkCMFields {
		if !found[field] {
			t.Errorf("tshark never gave %s", field)
		}
	}
}

func TestCMText(t *testing.T) {
	whole := cmFrame(t, &layers.CMRTU{})
	const madAt = 14 + 20 + 8 + 12 + 8
	for want, frame := range map[string][]byte{
		"CM message=REQ local_id=0x11121314 port_space=tcp port=7174 src_port=40000 qpn=0x313233 starting_psn=4276803 responder_resources=5 " +
			"initiator_depth=6 rnr_retry=4 transport=RC path_mtu=1024 retry=3 ack_timeout=17 private=0a001b icrc=ok": cmFrame(t, request("192.0.2.1", "192.0.2.2")),
		`service_id=0x1000000000000001 qpn`:                          cmFrame(t, &layers.CMREQ{ServiceID: 1<<60 + 1}),
		`error="no path MTU has the code 9"`:                         cmFrame(t, &layers.CMREQ{MTU: 9}),
		`message=MRA local_id=0x1 remote_id=0x2 service_timeout=24`:  cmFrame(t, &layers.CMMRA{LocalID: 1, RemoteID: 2, ServiceTimeout: 24}),
		`reason=8 reason_name="nobody listens"`:                      cmFrame(t, &layers.CMREJ{Reason: 8}),
		`reason_name="reason 999"`:                                   cmFrame(t, &layers.CMREJ{Reason: 999}),
		`message=SIDR_REQ request_id=0x7 port_space=udp port=9 icrc`: cmFrame(t, &layers.CMSIDRREQ{RequestID: 7, ServiceID: layers.CMSpaceUDP + 9}),
		`status=0 status_name="found" qpn=0x000011 q_key=0x1234567`:  cmFrame(t, &layers.CMSIDRREP{QPN: 17, QKey: 0x01234567}),
		"src_qp=0x000001 payload=256 icrc=bad":                       with(whole, madAt+1, 4),
		"src_qp=0x000001 payload=256 icrc=truncated":                 whole[:len(whole)-2],
		"src_qp=0x151617 payload=256":                                serialize(t, overIPv4(4791), transport(layers.UD|layers.SendOnly), gopacket.Payload(whole[madAt:][:256])),
	} {
		var text strings.Builder
		if err := Run(&text, bytes.NewReader(pcap(little, 1, frame)), Options{}); err != nil || !strings.Contains(text.String(), want) {
			t.Errorf("%v: got %q, want %q", err, &text, want)
		}
	}
}
