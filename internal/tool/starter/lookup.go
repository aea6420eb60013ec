package starter

import (
	"context"
	"net"
	"net/netip"
	"strings"
)

// LookUp finds a sender's address. It prefers IPv4, which is all that the FPGA speaks.
func LookUp(ctx context.Context, host string) (netip.Addr, error) {
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", strings.Trim(host, "[]"))
	if err != nil {
		return netip.Addr{}, err
	}
	for _, address := range addresses {
		if address.Unmap().Is4() {
			return address.Unmap(), nil
		}
	}
	return addresses[0].WithZone(""), nil
}
