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
	difference, possible := icrc.Explain(a.network, packet)
	if !possible {
		return false
	}
	sender, guess := n.senders.at(a.source), a.network.Hidden()
	flow := sender.Flow()
	if e != nil {
		flow = &e.ids
	}
	word := guess ^ difference
	if !sender.Admit(word, guess, flow, len(packet)) {
		return false
	}
	if difference != 0 {
		a.network.SetHidden(word)
		if a.inTrain {
			a.train.Renumber(a.index, word.ID())
		}
	}
	return true
}
