package decode

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/layers"
)

// A record is one line of output, as text or as JSON. It is valid until the next frame is dissected.
// docs/decode.md lists the JSON keys, which are a promise.
type record interface{ fmt.Stringer }

// envelope says where a packet was found and how it travelled.
type envelope struct {
	Frame      int         `json:"frame"`
	Time       string      `json:"time"`
	Protocol   string      `json:"protocol"`
	Tunnels    []string    `json:"tunnels,omitempty"`
	VLANs      []uint16    `json:"vlans,omitempty"`
	Source     string      `json:"src,omitempty"`
	Dest       string      `json:"dst,omitempty"`
	SourcePort *uint16     `json:"src_port,omitempty"`
	DSCP       *uint8      `json:"dscp,omitempty"`
	ECN        *uint8      `json:"ecn,omitempty"`
	LRH        *localRoute `json:"lrh,omitempty"`

	at           time.Time
	source, dest netip.Addr
}

func (e *envelope) address(source, dest netip.Addr, trafficClass uint8) {
	e.source, e.dest = source, dest
	e.Source, e.Dest = source.String(), dest.String()
	e.DSCP, e.ECN = new(trafficClass>>2), new(trafficClass&3)
}

type localRoute struct {
	SourceLID    uint16 `json:"slid"`
	DestLID      uint16 `json:"dlid"`
	VirtualLane  uint8  `json:"vl"`
	ServiceLevel uint8  `json:"sl"`
}

type packet struct {
	envelope
	Opcode        layers.Opcode `json:"opcode"`
	OpcodeName    string        `json:"opcode_name"`
	DestQP        uint32        `json:"dest_qp"`
	PSN           uint32        `json:"psn"`
	PKey          uint16        `json:"p_key"`
	Solicited     bool          `json:"solicited"`
	MigReq        bool          `json:"mig_req"`
	AckReq        bool          `json:"ack_req"`
	FECN          bool          `json:"fecn"`
	BECN          bool          `json:"becn"`
	Pad           uint8         `json:"pad"`
	DETH          *deth         `json:"deth,omitempty"`
	FETH          *feth         `json:"feth,omitempty"`
	RETH          *reth         `json:"reth,omitempty"`
	AtomicETH     *atomicETH    `json:"atomic_eth,omitempty"`
	AETH          *aeth         `json:"aeth,omitempty"`
	AtomicAckETH  *atomicAckETH `json:"atomic_ack_eth,omitempty"`
	Immediate     *uint32       `json:"immediate,omitempty"`
	IETH          *ieth         `json:"ieth,omitempty"`
	CM            cmMessage     `json:"cm,omitempty"`
	PayloadLength int           `json:"payload_length"`
	ICRC          string        `json:"icrc"`
	Error         string        `json:"error,omitempty"`

	wire []byte // from the BTH on, as far as it was captured
}

type deth struct {
	QKey     uint32 `json:"q_key"`
	SourceQP uint32 `json:"src_qp"`
}

type feth struct {
	Scope     uint32 `json:"scope"`
	Placement uint32 `json:"placement"`
}

type reth struct {
	Addr   hex64  `json:"addr"`
	RKey   uint32 `json:"r_key"`
	Length uint32 `json:"length"`
}

type atomicETH struct {
	Addr      hex64  `json:"addr"`
	RKey      uint32 `json:"r_key"`
	SwapOrAdd hex64  `json:"swap_or_add"`
	Compare   hex64  `json:"compare"`
}

type aeth struct {
	Syndrome     layers.Syndrome `json:"syndrome"`
	SyndromeName string          `json:"syndrome_name"`
	MSN          uint32          `json:"msn"`
}

type atomicAckETH struct {
	Original hex64 `json:"original"`
}

type ieth struct {
	RKey uint32 `json:"r_key"`
}

// hex64 is a string in JSON, since many readers round numbers above 2^53.
type hex64 uint64

func (h hex64) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "0x%016x", uint64(h)), nil }

func newPacket(e envelope, t *layers.BTH, payloadLength int) *packet {
	carries := func(x layers.Extension) bool { return t.Opcode.Has(x) && !t.ExtensionsTruncated }
	atomic := t.AtomicETH
	return &packet{
		envelope: e, Opcode: t.Opcode, OpcodeName: t.Opcode.String(), DestQP: t.DestQP, PSN: t.PSN, PKey: t.PKey,
		Solicited: t.Solicited, MigReq: t.MigReq, AckReq: t.AckReq, FECN: t.FECN, BECN: t.BECN,
		Pad: t.PadCount, PayloadLength: payloadLength, CM: cmOf(t),

		DETH:         onlyIf(carries(layers.ExtDETH), deth(t.DETH)),
		FETH:         onlyIf(carries(layers.ExtFETH), feth{t.FETH >> 4 & 3, t.FETH & 0x0F}),
		RETH:         onlyIf(carries(layers.ExtRETH), reth{hex64(t.RETH.Addr), t.RETH.RKey, t.RETH.Length}),
		AtomicETH:    onlyIf(carries(layers.ExtAtomicETH), atomicETH{hex64(atomic.Addr), atomic.RKey, hex64(atomic.SwapOrAdd), hex64(atomic.Compare)}),
		AETH:         onlyIf(carries(layers.ExtAETH), aeth{t.AETH.Syndrome, t.AETH.Syndrome.String(), t.AETH.MSN}),
		AtomicAckETH: onlyIf(carries(layers.ExtAtomicAckETH), atomicAckETH{hex64(t.AtomicAckETH)}),
		Immediate:    onlyIf(carries(layers.ExtImmDt), t.ImmDt),
		IETH:         onlyIf(carries(layers.ExtIETH), ieth{t.IETH}),
	}
}

func onlyIf[T any](present bool, value T) *T {
	if !present {
		return nil
	}
	return new(value)
}

// rejected is a packet whose headers cannot be read.
type rejected struct {
	envelope
	ICRC  string `json:"icrc,omitempty"`
	Error string `json:"error"`
}

func reject(e envelope, err error) *rejected {
	r := &rejected{envelope: e, Error: err.Error()}
	if errors.Is(err, layers.ErrTruncated) {
		r.ICRC = "truncated"
	}
	return r
}

// ignoredDatagram went to the control port with the wrong length. Only the text shows it.
type ignoredDatagram struct {
	envelope
	length int
}

// control is an accepted datagram, with the registers after it.
type control struct {
	Frame         int  `json:"frame"`
	MetadataValid bool `json:"metadata_valid"`
	StartTransfer bool `json:"start_transfer"`
	Regs          regs `json:"regs"`

	envelope  envelope
	qpValid   bool
	registers datagram.Registers
}

// regs has the Verilog's names, and hex padded to its widths.
type regs struct {
	RemQPN        string `json:"rem_qpn"`
	LocQPN        string `json:"loc_qpn"`
	RemPSN        string `json:"rem_psn"`
	LocPSN        string `json:"loc_psn"`
	RKey          string `json:"r_key"`
	RemBaseAddr   string `json:"rem_base_addr"`
	RemAddrOffset string `json:"rem_addr_offset"`
	RemAddr       string `json:"rem_addr"`
	DMALength     string `json:"dma_length"`
	RemIP         string `json:"rem_ip"`
	RemUDPPort    string `json:"rem_udp_port"`
	WriteType     string `json:"write_type"`
}

func newControl(e envelope, qpValid bool, pulses datagram.Pulses, r datagram.Registers) *control {
	writeType := "0"
	if r.Transfer.WithImmediate {
		writeType = "1"
	}
	return &control{
		Frame: e.Frame, MetadataValid: pulses.MetadataValid, StartTransfer: pulses.StartTransfer,
		envelope: e, qpValid: qpValid, registers: r,
		Regs: regs{
			RemQPN:        fmt.Sprintf("%06x", r.QP.RemoteQPN),
			LocQPN:        fmt.Sprintf("%06x", r.QP.LocalQPN),
			RemPSN:        fmt.Sprintf("%06x", r.QP.RemotePSN),
			LocPSN:        fmt.Sprintf("%06x", r.QP.LocalPSN),
			RKey:          fmt.Sprintf("%08x", r.QP.RKey),
			RemBaseAddr:   fmt.Sprintf("%016x", r.QP.BaseAddr),
			RemAddrOffset: fmt.Sprintf("%016x", r.Transfer.Offset),
			RemAddr:       fmt.Sprintf("%016x", r.RemoteAddr()),
			DMALength:     fmt.Sprintf("%08x", r.Transfer.Length),
			RemIP:         fmt.Sprintf("%x", r.Transfer.RemoteIP),
			RemUDPPort:    fmt.Sprintf("%04x", r.Transfer.UDPPort),
			WriteType:     writeType,
		},
	}
}
