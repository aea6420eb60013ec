package nic

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/roced/roced/internal/bth"
)

// MaxGroups bounds the multicast groups of a NIC.
const MaxGroups = 256

// SetAddresses replaces the unicast addresses that the NIC answers to.
func (n *NIC) SetAddresses(addresses []netip.Addr) error {
	n.ours, n.lastOurs = map[netip.Addr]bool{}, netip.Addr{}
	for _, address := range addresses {
		n.ours[address] = true
	}
	return n.claim()
}

func (n *NIC) claim() error {
	return n.wire.link.Claim(slices.AppendSeq(slices.Collect(maps.Keys(n.ours)), maps.Keys(n.groups)))
}

func (n *NIC) isOurs(address netip.Addr) bool {
	if address != n.lastOurs {
		if !n.ours[address] {
			return false
		}
		n.lastOurs = address
	}
	return true
}

// Join gives a UD queue pair a copy of each datagram for a multicast group. Joining twice is joining once.
func (n *NIC) Join(e *Endpoint, group netip.Addr) error {
	members := n.groups[group]
	switch {
	case e.Transport != bth.UD:
		return fmt.Errorf("only a UD queue pair can join a group, and this one is %v", e.Transport)
	case !group.IsMulticast():
		return fmt.Errorf("%v is not a multicast address", group)
	case slices.Contains(e.groups, group):
		return nil
	case members == nil && len(n.groups) >= MaxGroups:
		return fmt.Errorf("the device has its limit of %d multicast groups: leave some", MaxGroups)
	}
	n.groups[group] = append(members, e)
	if members == nil {
		if err := n.claim(); err != nil {
			delete(n.groups, group)
			return fmt.Errorf("join %v: %w", group, err)
		}
	}
	e.groups = append(e.groups, group)
	return nil
}

// Leave undoes Join.
func (n *NIC) Leave(e *Endpoint, group netip.Addr) error {
	i := slices.Index(e.groups, group)
	if i < 0 {
		return fmt.Errorf("the queue pair has not joined %v", group)
	}
	e.groups = slices.Delete(e.groups, i, i+1)
	n.groups[group] = slices.DeleteFunc(n.groups[group], func(member *Endpoint) bool { return member == e })
	if len(n.groups[group]) > 0 {
		return nil
	}
	delete(n.groups, group)
	return n.claim()
}
