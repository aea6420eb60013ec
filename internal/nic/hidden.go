package nic

import (
	"net/netip"

	"github.com/roced/roced/internal/icrc"
)

// maxSenders bounds the hosts whose IDs are predicted. When there are more, all start afresh.
const maxSenders = 1 << 16

// senders are the hosts that have sent IPv4 packets over a link which does not show their IDs.
type senders struct {
	byAddress   map[netip.Addr]*icrc.Sender
	lastAddress netip.Addr // packets come in runs
	last        *icrc.Sender
}

func (s *senders) at(address netip.Addr) *icrc.Sender {
	if address == s.lastAddress {
		return s.last
	}
	sender := s.byAddress[address]
	if sender == nil {
		if s.byAddress == nil || len(s.byAddress) >= maxSenders {
			s.byAddress = map[netip.Addr]*icrc.Sender{}
		}
		sender = &icrc.Sender{}
		s.byAddress[address] = sender
	}
	s.lastAddress, s.last = address, sender
	return sender
}

// recoverID reports whether the packet in hand is intact with a plausible IPv4 ID, and puts that in its headers.
// The endpoint may be nil.
func (n *NIC) recoverID(packet []byte, e *Endpoint) bool {
	a := &n.arrival
	id, found := icrc.RecoverID(a.network, packet)
	if !found {
		return false
	}
	if id != a.network.ID() {
		a.network.Stamp(len(packet), id)
		a.network.SetChecksums()
		if a.inTrain {
			a.train.Renumber(a.index, id)
		}
	}
	sender := n.senders.at(a.source)
	if e == nil {
		return sender.Admit(id, sender.Flow())
	}
	return sender.Admit(id, &e.ids)
}
