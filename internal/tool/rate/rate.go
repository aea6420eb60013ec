// Package rate prints data rates for people.
package rate

import (
	"fmt"

	"github.com/dustin/go-humanize"
)

// Gbps is a rate in Gbit/s. It prints in the unit that suits it, from bit/s up.
type Gbps float64

func (r Gbps) String() string {
	value, prefix := float64(r)*1e9, ""
	if value >= 1 {
		value, prefix = humanize.ComputeSI(value)
	}
	return fmt.Sprintf("%.2f %sbit/s", value, prefix)
}
