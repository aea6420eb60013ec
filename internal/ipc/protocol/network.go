package protocol

import (
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// GID is an IPv6 or IPv4-mapped address. All zero is none.
type GID [16]byte

// GIDOf returns an address's GID.
func GIDOf(address netip.Addr) GID { return address.As16() }

// Addr undoes GIDOf.
func (g GID) Addr() netip.Addr {
	if g == (GID{}) {
		return netip.Addr{}
	}
	return netip.AddrFrom16(g).Unmap()
}

// MaxGIDs is the length of the GID table.
const MaxGIDs = 64

// Port is the interface's state. An address keeps its index in GIDs for as long as it exists.
type Port struct {
	Name       [16]byte
	MAC        [6]byte
	Up         bool
	_          uint8
	LinkMTU    uint32
	PathMTU    uint32
	GIDs       [MaxGIDs]GID
	PrefixBits [MaxGIDs]uint8
}

// Address says where packets go. A client chooses neither the UDP port nor the VLAN.
type Address struct {
	Destination  GID
	Source       GID
	FlowLabel    uint32
	TrafficClass uint8
	HopLimit     uint8
	_            uint16
}

// Hop is a route.Hop.
type Hop struct {
	Source      GID
	Destination GID
	SourceMAC   [6]byte
	NextMAC     [6]byte
	MTU         uint32
	VLAN        uint16
	Local       bool
	_           uint8
}

// Attributes are rdma.Attributes.
type Attributes struct {
	Address         Address
	Access          uint32
	QKey            uint32
	RemoteQPN       uint32
	ReceivePSN      uint32
	SendPSN         uint32
	MTU             uint16
	State           uint8
	NotifyDrain     bool
	Timeout         uint8
	Retry           uint8
	RNRRetry        uint8
	RNRTimer        uint8
	MaxRdAtomic     uint8
	MaxDestRdAtomic uint8
	_               uint16
}

// AttributesOf returns attributes' form in a frame.
func AttributesOf(a rdma.Attributes) Attributes {
	return Attributes{
		Address: AddressOf(a.Address), Access: uint32(a.Access), QKey: a.QKey, RemoteQPN: uint32(a.RemoteQPN),
		ReceivePSN: uint32(a.ReceivePSN), SendPSN: uint32(a.SendPSN), MTU: uint16(a.MTU), State: uint8(a.State),
		NotifyDrain: a.NotifyDrain, Timeout: a.Timeout, Retry: a.Retry, RNRRetry: a.RNRRetry, RNRTimer: a.RNRTimer,
		MaxRdAtomic: a.MaxRdAtomic, MaxDestRdAtomic: a.MaxDestRdAtomic,
	}
}

// Unpack undoes AttributesOf.
func (a Attributes) Unpack() rdma.Attributes {
	return rdma.Attributes{
		Address: a.Address.Unpack(), Access: mr.Access(a.Access), QKey: a.QKey, RemoteQPN: bth.QPN(a.RemoteQPN),
		ReceivePSN: bth.PSN(a.ReceivePSN), SendPSN: bth.PSN(a.SendPSN), MTU: bth.MTU(a.MTU), State: queue.State(a.State),
		NotifyDrain: a.NotifyDrain, Timeout: a.Timeout, Retry: a.Retry, RNRRetry: a.RNRRetry, RNRTimer: a.RNRTimer,
		MaxRdAtomic: a.MaxRdAtomic, MaxDestRdAtomic: a.MaxDestRdAtomic,
	}
}
