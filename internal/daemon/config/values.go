package config

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Number is a flag in decimal or 0x hex. A leading zero never means octal, since other tools print QPNs
// and keys padded with zeros.
type Number uint64

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Number) UnmarshalText(text []byte) error {
	digits, base := string(text), 10
	if hex, ok := strings.CutPrefix(strings.ToLower(digits), "0x"); ok {
		digits, base = hex, 16
	}
	value, err := strconv.ParseUint(digits, base, 64)
	if err != nil {
		return fmt.Errorf("%q is not a 64-bit number in decimal or 0x hex", text)
	}
	*n = Number(value)
	return nil
}

// ByteSize is a flag that counts bytes: 1024, 0x400, 64KiB or 1GiB.
type ByteSize uint64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *ByteSize) UnmarshalText(text []byte) error {
	if (*Number)(s).UnmarshalText(text) == nil {
		return nil
	}
	value, err := humanize.ParseBytes(string(text))
	// humanize drops commas, which would read "1,5GiB" as 15 GiB.
	if err != nil || strings.Contains(string(text), ",") {
		return fmt.Errorf("%q is not a size such as 1024, 64KiB or 1GiB", text)
	}
	*s = ByteSize(value)
	return nil
}

func (s ByteSize) String() string { return humanize.IBytes(uint64(s)) }

// MarshalText is exact, which String is not.
func (s ByteSize) MarshalText() ([]byte, error) {
	units := []string{"", "KiB", "MiB", "GiB"}
	for len(units) > 1 && s != 0 && s%1024 == 0 {
		s, units = s/1024, units[1:]
	}
	return fmt.Appendf(nil, "%d%s", uint64(s), units[0]), nil
}

// Subnet is a flag in CIDR form, or a single address.
type Subnet netip.Prefix

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Subnet) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	if host, hostErr := netip.ParseAddr(string(text)); hostErr == nil {
		prefix, err = host.Prefix(host.BitLen())
	}
	if err != nil {
		return fmt.Errorf("%q is not a subnet such as 192.0.2.0/24, or an address", text)
	}
	*s = Subnet(prefix)
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (s Subnet) MarshalText() ([]byte, error) { return netip.Prefix(s).MarshalText() }
