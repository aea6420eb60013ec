package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// MaxCPU is the highest number that an affinity mask holds.
const MaxCPU = 1023

// CPUs is a flag in the form of taskset and cpusets: 2, 0-3, 0,2-3 or 0-6:2. Spaces may stand for commas, as
// in systemd's units. Each use of the flag adds to the list.
type CPUs []int

var (
	spacedDash = regexp.MustCompile(`\s*-\s*`)
	cpuRange   = regexp.MustCompile(`^(\w+)(?:-(\w+)(?::(\w+))?)?$`)
)

// Decode implements kong.MapperValue.
func (c *CPUs) Decode(ctx *kong.DecodeContext) error {
	var text string
	if err := ctx.Scan.PopValueInto("CPU list", &text); err != nil {
		return err
	}
	items := strings.Fields(strings.ReplaceAll(spacedDash.ReplaceAllString(text, "-"), ",", " "))
	if len(items) == 0 && text != "" {
		items = []string{text}
	}
	for _, item := range items {
		first, last, stride, ok := parseCPURange(item)
		if !ok {
			return fmt.Errorf("%.64q is not a CPU from 0 to %d or a rising range of them: write a list such as 2, 0-1 or 0,2-3", item, MaxCPU)
		}
		for cpu := first; cpu <= last; cpu += stride {
			if !slices.Contains(*c, cpu) {
				*c = append(*c, cpu)
			}
		}
	}
	return nil
}

func parseCPURange(item string) (first, last, stride int, ok bool) {
	parts := cpuRange.FindStringSubmatch(item)
	if parts == nil {
		return 0, 0, 0, false
	}
	first, last, stride = cpuNumber(parts[1]), cpuNumber(cmp.Or(parts[2], parts[1])), cpuNumber(cmp.Or(parts[3], "1"))
	return first, last, stride, 0 <= first && first <= last && stride > 0
}

// cpuNumber reads decimal or 0x hex, and returns -1 for anything else.
func cpuNumber(text string) int {
	var number Number
	if number.UnmarshalText([]byte(text)) != nil || number > MaxCPU {
		return -1
	}
	return int(number)
}
