package nic

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/qp"
)

// wire is an endpoint as its queue pair sees it: a qp.Wire.
type wire Endpoint

func (n *NIC) framerFor(p *Path) *framer {
	if p.hop.Local {
		return &n.loopback
	}
	return &n.wire
}

func (w *wire) Send(handle uint32, headers []byte, payload []mr.Span, length int) error {
	n, p := w.nic, w.path
	if p == nil {
		p = n.handles[handle]
		if p == nil || p.domain != w.Domain {
			return qp.ErrNoHandle
		}
	}
	if err := n.framerFor(p).send(p, p.peer.trainLimit, headers, payload, length); err != nil {
		return err
	}
	w.sentBytes += p.size + len(headers) + length + bth.ICRCSize
	if w.path == nil && n.groups[p.hop.Destination] != nil {
		// Members on this NIC hear the group too. A full loop is loss, which UD allows.
		_ = n.loopback.send(p, 1, headers, payload, length)
	}
	return nil
}

func (w *wire) SendRun(first bth.Header, payload *mr.Span, mtu int) (sent int) {
	sent = w.nic.framerFor(w.path).sendRun(w.path, first, payload, mtu)
	w.sentBytes += sent * (w.path.size + bth.Size + mtu + bth.ICRCSize)
	return sent
}
