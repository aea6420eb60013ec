package nic

import (
	"encoding/binary"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
)

// leastLoan is the length from which a loan costs less than a copy.
const leastLoan = 2048

// offerLoans lets this step's looped packets leave their payloads with the sender.
func (n *NIC) offerLoans() {
	if n.loopIsPrivate() {
		n.loopback.loans = &n.Engine.Keys.Loans
	}
}

// mayLend is for RC alone, since the others give a buffer back as soon as it is framed. Behind a loan even a short
// response is lent: a READ must not return older data than an earlier one.
func (f *framer) mayLend(h bth.Header, payload *mr.Span) bool {
	if f.loans == nil || payload.Backing != nil || h.Opcode().Transport() != bth.RC {
		return false
	}
	return payload.Length >= leastLoan || f.loans.Any() && h.Opcode().Traits().Any(bth.IsResponse)
}

// keepReadOrder comes before a payload is copied. If it is a response's, those of earlier READs must be read first.
func (f *framer) keepReadOrder(h bth.Header) {
	if f.loans != nil && h.Opcode().Traits().Any(bth.IsResponse) {
		f.loans.Recall()
	}
}

// settleLoans receives at once what has loans, so that no control verb ever meets one.
func (n *NIC) settleLoans() {
	n.loopback.loans = nil
	if loans := &n.Engine.Keys.Loans; loans.Any() {
		for n.receiveLooped() > 0 {
			n.endBatch()
		}
		loans.End()
	}
}

func loanOf(packet []byte) mr.Loan {
	return mr.Loan(binary.LittleEndian.Uint32(packet[len(packet)-bth.ICRCSize:]))
}

// takeLoan gives the packet in hand its payload, if that was lent.
func (n *NIC) takeLoan(packet []byte) {
	a, loans := &n.arrival, &n.Engine.Keys.Loans
	if a.loan = loanOf(packet); a.loan != 0 {
		a.packet.Lent = loans.From(a.loan)
		a.packet.Payload = a.packet.Lent[0]
	}
}

// sharesLoan reports whether a packet, so far behind the one in hand, has its payload where a run of both would.
func (a *arrival) sharesLoan(packet []byte, behind int) bool {
	if a.loan == 0 {
		return loanOf(packet) == 0
	}
	return loanOf(packet) == a.loan+mr.Loan(behind)
}
