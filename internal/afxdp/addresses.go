package afxdp

import (
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
)

// MaxAddresses is the most addresses that can be claimed.
const MaxAddresses = 4096

// addressSet is the map of IPv6 and IPv4-mapped addresses whose packets a program takes.
type addressSet struct {
	*ebpf.Map
	claimed map[[16]byte]bool
}

func newAddressSet() (addressSet, error) {
	set, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Hash, KeySize: 16, ValueSize: 1, MaxEntries: MaxAddresses})
	return addressSet{set, map[[16]byte]bool{}}, err
}

// claim changes only the difference, so an address that stays loses no frame.
func (s addressSet) claim(addresses []netip.Addr) error {
	wanted := map[[16]byte]bool{}
	for _, address := range addresses {
		wanted[address.As16()] = true
	}
	if len(wanted) > MaxAddresses {
		return fmt.Errorf("claim %d addresses: the limit is %d", len(wanted), MaxAddresses)
	}
	for key := range s.claimed {
		if !wanted[key] {
			if err := s.Delete(key); err != nil {
				return fmt.Errorf("give up %s: %w", netip.AddrFrom16(key).Unmap(), err)
			}
			delete(s.claimed, key)
		}
	}
	for key := range wanted {
		if !s.claimed[key] {
			if err := s.Put(key, uint8(1)); err != nil {
				return fmt.Errorf("claim %s: %w", netip.AddrFrom16(key).Unmap(), err)
			}
			s.claimed[key] = true
		}
	}
	return nil
}
