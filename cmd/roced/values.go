package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// number is a flag in decimal or 0x hex. A leading zero never means octal, since other tools print QPNs
// and keys padded with zeros.
type number uint64

func (n *number) UnmarshalText(text []byte) error {
	digits, base := string(text), 10
	if hex, ok := strings.CutPrefix(strings.ToLower(digits), "0x"); ok {
		digits, base = hex, 16
	}
	value, err := strconv.ParseUint(digits, base, 64)
	if err != nil {
		return fmt.Errorf("%q is not a 64-bit number in decimal or 0x hex", text)
	}
	*n = number(value)
	return nil
}

// byteSize is a flag that counts bytes: 1024, 0x400, 64KiB or 1GiB.
type byteSize uint64

func (s *byteSize) UnmarshalText(text []byte) error {
	if (*number)(s).UnmarshalText(text) == nil {
		return nil
	}
	value, err := humanize.ParseBytes(string(text))
	// humanize drops commas, which would read "1,5GiB" as 15 GiB.
	if err != nil || strings.Contains(string(text), ",") {
		return fmt.Errorf("%q is not a size such as 1024, 64KiB or 1GiB", text)
	}
	*s = byteSize(value)
	return nil
}

func (s byteSize) String() string { return humanize.IBytes(uint64(s)) }
