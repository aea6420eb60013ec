package route

import (
	"context"
	"net/netip"
)

// Static returns a Table that never changes and needs no kernel, for memory links and tests. Every other
// host is a neighbour at its StaticMAC, and the zero source is the port's first address of the family.
func Static(port Port) Table { return static{port.clone()} }

// StaticMAC returns the locally administered address that a Static table gives to addr: 02, the IP
// version, and addr's last four bytes.
func StaticMAC(addr netip.Addr) MAC {
	b, version := addr.As16(), byte(6)
	if plain(addr).Is4() {
		version = 4
	}
	return MAC{0x02, version, b[12], b[13], b[14], b[15]}
}

type static struct{ port Port }

func (s static) Port() Port { return s.port.clone() }

func (s static) Resolve(_ context.Context, source, destination netip.Addr) (Hop, error) {
	hop, err := s.port.startHop(source, destination)
	if err != nil || hop.Local {
		return hop, err
	}
	if !hop.Source.IsValid() {
		hop.Source = s.port.firstAddressLike(hop.Destination)
	}
	hop.NextMAC = StaticMAC(hop.Destination)
	if hop.Destination.IsMulticast() {
		hop.NextMAC = groupMAC(hop.Destination)
	}
	return hop, nil
}

func (static) Reprobe(Hop) {}

func (static) Changes() <-chan struct{} { return nil }

func (static) Close() error { return nil }
