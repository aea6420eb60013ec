package decode

import (
	"fmt"

	"github.com/roced/roced/internal/datagram"
)

const congestionExperienced = 3

// line is words separated by spaces.
type line []byte

func (l *line) add(format string, args ...any) { *l = fmt.Appendf(append(*l, ' '), format, args...) }

func (l *line) flag(set bool, name string) {
	if set {
		l.add("%s", name)
	}
}

func (e *envelope) line() line {
	l := line(fmt.Appendf(nil, "%d %s", e.Frame, e.Time))
	for _, tunnel := range e.Tunnels {
		l.add("in=%s", tunnel)
	}
	for _, id := range e.VLANs {
		l.add("vlan=%d", id)
	}
	if e.Source != "" {
		l.add("%s > %s", e.Source, e.Dest)
	}
	l.flag(e.Protocol != "rocev2", e.Protocol)
	return l
}

func (p *packet) String() string {
	l := p.line()
	l.add("%s dest_qp=0x%06x psn=%d", p.OpcodeName, p.DestQP, p.PSN)
	l.flag(p.AckReq, "ack_req")
	l.flag(p.Solicited, "solicited")
	l.flag(p.FECN, "fecn")
	l.flag(p.BECN, "becn")
	l.flag(p.ECN != nil && *p.ECN == congestionExperienced, "ecn=CE")
	p.addExtensions(&l)
	if p.CM != nil {
		l.add("CM")
		for _, f := range p.CM {
			if f.format != "" {
				l.add(f.key+"="+f.format, f.value)
			}
		}
	} else if p.PayloadLength > 0 {
		l.add("payload=%d", p.PayloadLength)
	}
	l.add("icrc=%s", p.ICRC)
	if p.Error != "" {
		l.add("(%s)", p.Error)
	}
	return string(l)
}

func (p *packet) addExtensions(l *line) {
	if h := p.DETH; h != nil {
		l.add("q_key=%#x src_qp=0x%06x", h.QKey, h.SourceQP)
	}
	if h := p.FETH; h != nil {
		l.add("scope=%d placement=%d", h.Scope, h.Placement)
	}
	if h := p.RETH; h != nil {
		l.add("addr=%#x r_key=%#x length=%d", h.Addr, h.RKey, h.Length)
	}
	if h := p.AtomicETH; h != nil {
		l.add("addr=%#x r_key=%#x swap_or_add=%#x compare=%#x", h.Addr, h.RKey, h.SwapOrAdd, h.Compare)
	}
	if h := p.AETH; h != nil {
		l.add("%s", h.SyndromeName)
		if wait, ok := h.Syndrome.RNRWait(); ok {
			l.add("wait=%s", wait)
		}
		l.add("msn=%d", h.MSN)
	}
	if h := p.AtomicAckETH; h != nil {
		l.add("original=%#x", h.Original)
	}
	if p.Immediate != nil {
		l.add("immediate=0x%08x", *p.Immediate)
	}
	if h := p.IETH; h != nil {
		l.add("invalidate=%#x", h.RKey)
	}
}

func (r *rejected) String() string {
	l := r.line()
	l.add("error: %s", r.Error)
	return string(l)
}

func (i *ignoredDatagram) String() string {
	l := i.line()
	l.add("ignored: %d bytes, not %d or %d", i.length, datagram.Size, datagram.Size64)
	return string(l)
}

func (c *control) String() string {
	l := c.envelope.line()
	qp, transfer := c.registers.QP, c.registers.Transfer
	if c.qpValid {
		l.add("QP_INFO rem_qpn=0x%06x loc_qpn=0x%06x rem_psn=%d loc_psn=%d r_key=%#x rem_base_addr=%#x",
			qp.RemoteQPN, qp.LocalQPN, qp.RemotePSN, qp.LocalPSN, qp.RKey, qp.BaseAddr)
	}
	if c.MetadataValid {
		l.flag(c.StartTransfer, "START")
		l.flag(!c.StartTransfer, "METADATA")
		l.add("dma_length=%d rem_addr=%#x rem_ip=%s rem_udp_port=%d write_type=%s",
			transfer.Length, c.registers.RemoteAddr(), transfer.Destination(), transfer.UDPPort, c.Regs.WriteType)
	}
	l.flag(!c.qpValid && !c.MetadataValid, "with neither valid bit set")
	return string(l)
}
