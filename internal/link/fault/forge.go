package fault

import (
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
)

// answer queues what a rule forges in the responder's name, for the sender of a request.
func (l *lane) answer(r *activeRule, at *place, psn bth.PSN) {
	fields := bth.Fields{Opcode: bth.Acknowledge, MigReq: true, PKey: bth.DefaultPKey, DestQP: at.connection.Remote}
	if at.ours {
		fields.DestQP = at.connection.Local
	}
	var rest []byte
	switch r.Action {
	case CNP:
		fields.Opcode, fields.MigReq, fields.BECN = bth.CNP, false, true
		rest = make([]byte, bth.CNPPayload)
	case StaleAck:
		fields.PSN, rest = at.stale.psn, bth.AETH{Syndrome: bth.Ack, MSN: at.stale.msn}.Append(nil)
	default:
		msn := at.progress.MSN
		if at.ours {
			msn = at.lastAck.msn
		}
		fields.PSN, rest = psn, bth.AETH{Syndrome: r.Syndrome, MSN: msn}.Append(nil)
		at.refused = at.refused || psn == at.next
	}
	packet := append(append(fields.Append(nil), rest...), make([]byte, bth.ICRCSize)...)
	header := at.connection.Headers(fields.Opcode, at.ours)
	header.Network().Complete(len(packet), 0)
	icrc.Seal(header.Network(), packet)

	p := l.back.take(len(header) + len(packet))
	p.Frame, p.header = link.Frame{Data: append(append(p.Data[:0], header...), packet...)}, len(header)
	l.back.push(p)
}
