package rdma

import (
	"net/netip"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/route"
)

// Address says where packets go, and how they are marked.
type Address struct {
	Destination netip.Addr
	// Source is one of the interface's addresses. The zero value is the one that the kernel would use.
	Source netip.Addr
	Marks
}

// Marks are the header fields that a program may choose.
type Marks struct {
	// TrafficClass is the DSCP times four, plus the ECN bits. With none of those the NIC sets ECT(0).
	TrafficClass uint8
	// HopLimit is the TTL; zero means 64.
	HopLimit uint8
	// FlowLabel picks the UDP source port, and goes into an IPv6 header.
	FlowLabel uint32
	// Tag is an 802.1Q tag control word. Without a VLAN ID in it, the route's or the peer's is used.
	Tag uint16
	// Port is the UDP destination port; zero means 4791.
	Port uint16
}

// Agent takes a datagram for queue pair 1, with the way back to its sender. It must not keep the payload.
type Agent func(back route.Hop, payload []byte, now clock.Instant)
