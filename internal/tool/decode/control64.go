package decode

import (
	"net/netip"

	"github.com/roced/roced/internal/datagram"
)

// control64 is a 64-byte request or reply.
type control64 struct {
	envelope
	Datagram fields64 `json:"datagram64"`

	parsed datagram.Datagram64
}

// fields64 is what the wire holds, whether or not a valid bit is set.
type fields64 struct {
	QPInfoValid bool       `json:"qp_info_valid"`
	Request     uint8      `json:"request"`
	AckValid    bool       `json:"ack_valid"`
	Reply       uint8      `json:"reply"`
	LocQPN      uint32     `json:"loc_qpn"`
	LocPSN      uint32     `json:"loc_psn"`
	LocRKey     uint32     `json:"loc_r_key"`
	LocBaseAddr hex64      `json:"loc_base_addr"`
	LocIP       netip.Addr `json:"loc_ip"`
	RemQPN      uint32     `json:"rem_qpn"`
	RemPSN      uint32     `json:"rem_psn"`
	RemRKey     uint32     `json:"rem_r_key"`
	RemBaseAddr hex64      `json:"rem_base_addr"`
	RemIP       netip.Addr `json:"rem_ip"`
	ListenPort  uint16     `json:"listen_port"`
	TxmetaValid bool       `json:"txmeta_valid"`
	Start       bool       `json:"start"`
	Immediate   bool       `json:"immediate"`
	Write       bool       `json:"write"`
	Length      uint32     `json:"length"`
	Count       uint32     `json:"count"`
	Gap         uint32     `json:"gap"`
}

// isControl64 knows a reply by its source port, since each request chooses where its reply goes.
func (d *dissector) isControl64(length int) bool {
	return d.controlPort != 0 && length == datagram.Size64 && (d.udp.DstPort == d.controlPort || d.udp.SrcPort == datagram.ReplyPort)
}

func (d *dissector) control64(e envelope) record {
	e.Protocol = "control"
	d.addressIP(&e)
	p, err := datagram.Parse64(d.udp.Payload)
	if err != nil {
		return &rejected{envelope: e, Error: "truncated within the 64-byte control datagram"}
	}
	loc, rem, m := p.Local, p.Remote, p.Messages
	return &control64{envelope: e, parsed: p, Datagram: fields64{
		QPInfoValid: p.QPValid, Request: uint8(p.Request), AckValid: p.AckValid, Reply: uint8(p.Reply),
		LocQPN: uint32(loc.QPN), LocPSN: uint32(loc.PSN), LocRKey: loc.RKey, LocBaseAddr: hex64(loc.BaseAddr), LocIP: loc.Addr(),
		RemQPN: uint32(rem.QPN), RemPSN: uint32(rem.PSN), RemRKey: rem.RKey, RemBaseAddr: hex64(rem.BaseAddr), RemIP: rem.Addr(),
		ListenPort: p.ListenPort, TxmetaValid: p.TransferValid, Start: p.Start,
		Immediate: m.WithImmediate, Write: m.Write, Length: m.Length, Count: m.Count, Gap: m.Gap,
	}}
}

func (c *control64) String() string {
	l := c.line()
	l.add("%v", c.parsed)
	return string(l)
}
