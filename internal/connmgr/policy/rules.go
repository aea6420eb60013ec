package policy

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/roced/roced/internal/route"
)

// Rules say who may ask for data, and where it may go.
type Rules struct {
	// Allow lists the senders and the destinations. If it is empty, senders on the interface's own
	// subnets are served, and data goes only to the sender.
	Allow []netip.Prefix
	// HonorUDPPort sends data to rem_udp_port.
	HonorUDPPort bool
}

func (r Rules) checkSender(port route.Port, a Arrival) Refusal {
	allowed := r.Allow
	if len(allowed) == 0 {
		allowed = port.Addresses
	}
	switch {
	case !port.Owns(a.To) || !isHost(port, a.From):
		return NotUnicast
	case !within(allowed, a.From):
		return SenderNotAllowed
	}
	return ""
}

func (r Rules) destination(port route.Port, sender, asked netip.Addr) (netip.Addr, Refusal) {
	switch {
	case asked.IsUnspecified() || asked == sender || port.Owns(asked):
		return sender, ""
	case !isHost(port, asked):
		return asked, NotUnicast
	case !within(r.Allow, asked):
		return asked, DestinationNotAllowed
	}
	return asked, ""
}

func within(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func isHost(port route.Port, addr netip.Addr) bool {
	if !addr.IsValid() || addr.IsMulticast() || addr.IsUnspecified() {
		return false
	}
	if !addr.Is4() {
		return true
	}
	number := binary.BigEndian.Uint32(addr.AsSlice())
	return ^number != 0 && !slices.ContainsFunc(port.Addresses, func(subnet netip.Prefix) bool {
		// A /31 has no broadcast address (RFC 3021).
		return subnet.Contains(addr) && subnet.Bits() < 31 && ^number<<subnet.Bits() == 0
	})
}

// SetRules replaces the rules for later datagrams.
func (t *Table) SetRules(rules Rules) { t.rules = rules }

// Admits reports whether a host may use the daemon, at one of the port's addresses.
func (r Rules) Admits(port route.Port, from, to netip.Addr) bool {
	return r.checkSender(port, Arrival{From: from, To: to}) == ""
}
