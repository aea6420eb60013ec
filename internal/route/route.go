// Package route answers where a frame must go to reach an address. The kernel keeps the interface's
// addresses, routes and neighbours; this package reads them and follows their changes.
package route

import (
	"context"
	"errors"
	"net/netip"
)

// MAC is an Ethernet address.
type MAC [6]byte

// Hop is the way to one destination.
type Hop struct {
	Source      netip.Addr
	Destination netip.Addr
	SourceMAC   MAC
	// NextMAC is the destination's own address, its gateway's or its multicast group's.
	NextMAC MAC
	// VLAN is the ID of the VLAN device that the route leaves by, or zero.
	VLAN uint16
	// MTU is the link's or, if that is smaller, the route's.
	MTU int
	// Local says that the destination is one of our own addresses, reached without the wire.
	Local bool
}

// Port is a snapshot of the interface. Its addresses carry no zone and are never IPv4-mapped.
type Port struct {
	Name string
	MAC  MAC
	MTU  int
	// Up says that the interface is up and has a carrier.
	Up bool
	// Addresses are ours, each with its subnet's length, those of VLAN devices on the interface included.
	Addresses []netip.Prefix
}

// Errors that Resolve wraps.
var (
	ErrNoSource    = errors.New("the source address is not on the interface")
	ErrNoRoute     = errors.New("no route through the interface")
	ErrNoNeighbour = errors.New("the next hop does not answer ARP or neighbour discovery")
)

// Table knows one interface's place in the network. It is safe for concurrent use.
type Table interface {
	// Port returns the interface's current state.
	Port() Port
	// Resolve finds the next hop, waiting a bounded time for the neighbour to answer. With the zero
	// source it takes the one that the kernel would.
	Resolve(ctx context.Context, source, destination netip.Addr) (Hop, error)
	// Reprobe says that a hop has stopped answering, so that the kernel checks the neighbour again: it
	// sees none of our traffic and would not notice by itself. A new answer shows on Changes.
	// Reprobe does not block, and acts at most once a second for each neighbour.
	Reprobe(hop Hop)
	// Changes signals that Port or an earlier Resolve may now answer differently. Signals merge, and
	// each reaches one receiver.
	Changes() <-chan struct{}
	// Close stops following the interface.
	Close() error
}

// NoWait makes Resolve fail with context.Canceled where it would wait for a neighbour.
var NoWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()
