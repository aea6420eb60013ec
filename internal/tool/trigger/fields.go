package trigger

import (
	"fmt"
	"net/netip"

	"github.com/roced/roced/internal/daemon/config"
)

// datagramFields fits flags into fields, and gathers the problems so that one run names them all.
type datagramFields struct {
	missing  []string
	problems []error
}

func (f *datagramFields) required(flag string, value *config.Number, bits int) uint64 {
	if value == nil {
		f.missing = append(f.missing, flag)
	}
	return f.optional(flag, value, bits, 0)
}

func (f *datagramFields) optional(flag string, value *config.Number, bits int, otherwise uint64) uint64 {
	if value == nil {
		return otherwise
	}
	if largest := uint64(1)<<bits - 1; uint64(*value) > largest {
		f.problems = append(f.problems, fmt.Errorf("%s %d does not fit in %d bits: the largest is %d (%#x)", flag, *value, bits, largest, largest))
	}
	return uint64(*value)
}

func (f *datagramFields) ipv4(flag string, value *netip.Addr) [4]byte {
	if value == nil {
		return [4]byte{}
	}
	if !value.Unmap().Is4() {
		f.problems = append(f.problems, fmt.Errorf("%s %s is not IPv4, which is all that the datagram holds; leave it out and roced sends to this host", flag, value))
		return [4]byte{}
	}
	return value.As4()
}
