package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
)

const plotSetUp = `set terminal svg size 760,420 font "sans,13" background "white"
set title "write_bw on veth, median of %d runs" noenhanced
set logscale x 2
set logscale y 10
set xtics ("64 B" 64, "256 B" 256, "1 KiB" 1024, "4 KiB" 4096, "16 KiB" 16384, "64 KiB" 65536, "256 KiB" 262144, "1 MiB" 1048576)
set ytics (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)
set xlabel "Message size"
set ylabel "Payload, Gbit/s"
set grid
set key bottom right
`

// plot draws rate against message size with gnuplot.
func (r *rig) plot() error {
	var script strings.Builder
	var curves []string
	fmt.Fprintf(&script, plotSetUp, r.Rounds)
	for i, s := range []setting{trains(4096), trains(1024), xdp(4096), xdp(1024)} {
		fmt.Fprintf(&script, "$curve%d << END\n", i)
		for size := 64; size <= 1<<20; size *= 4 {
			work := r.bandwidth("write_bw", s, size)
			samples, err := r.sample([]row{{work: work}})
			if err != nil {
				return err
			}
			fmt.Fprintln(&script, size, median(samples[work.name]))
		}
		script.WriteString("END\n")
		curves = append(curves, fmt.Sprintf("$curve%d with linespoints lw 2 title %q", i, strings.ReplaceAll(s.String(), "`", "")))
	}
	fmt.Fprintln(&script, "plot", strings.Join(curves, ", "))
	gnuplot := exec.Command("gnuplot")
	gnuplot.Stdin, gnuplot.Stderr = strings.NewReader(script.String()), os.Stderr
	svg, err := gnuplot.Output()
	if err != nil {
		return fmt.Errorf("run gnuplot (Debian's gnuplot-nox): %w", err)
	}
	return os.WriteFile(r.Plot, svg, 0o644)
}
