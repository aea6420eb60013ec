package route

import (
	"net"
	"net/netip"
)

// String returns the address in the usual form, such as 02:00:0a:00:00:01.
func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// groupMAC maps a multicast address as RFC 1112 and RFC 2464 do.
func groupMAC(group netip.Addr) MAC {
	b := group.As16()
	if group.Is4() {
		return MAC{0x01, 0x00, 0x5e, b[13] & 0x7f, b[14], b[15]}
	}
	return MAC{0x33, 0x33, b[12], b[13], b[14], b[15]}
}
