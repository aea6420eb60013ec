package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// goBenchmark reads one metric of a Go benchmark that takes turns with its own baseline.
func goBenchmark(name, metric string, environment []string, arguments ...string) measure {
	return measure{name, "×", func() (float64, error) {
		cmd := exec.Command("go", append([]string{"test", "-run", "^$", "-benchtime", "200ms"}, arguments...)...)
		cmd.Env = append(os.Environ(), environment...)
		out, err := cmd.CombinedOutput()
		words := strings.Fields(string(out))
		at := slices.Index(words, metric)
		if err != nil || at < 1 {
			return 0, fmt.Errorf("%v reported no %s: %s", cmd, metric, out)
		}
		return strconv.ParseFloat(words[at-1], 64)
	}}
}

func againstISAL(name, metric string, size int) measure {
	return goBenchmark(fmt.Sprintf("%s, %d bytes: time ÷ ISA-L's CRC", name, size), metric, []string{"CGO_ENABLED=1"},
		"-tags", "isal", "-bench", fmt.Sprintf("Independent/./^%d$", size), "./bench/isal")
}

func slicing(size int) measure {
	return goBenchmark(fmt.Sprintf("slicing-by-8, %d bytes: speed ÷ `hash/crc32` without vectors", size), "times-as-fast",
		[]string{"GODEBUG=cpu.pclmulqdq=off"}, "-bench", fmt.Sprintf("Slicing/^%d$", size), "./internal/icrc")
}
