package main

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/roced/roced/internal/netlab"
)

// verbsRows compare Debian's ib_write_bw under roced run with roced perftest on the same daemons. The first
// has its buffers in its own memory, and the second in memory that the daemon maps.
func (r *rig) verbsRows() (rows []row) {
	for _, s := range []setting{xdp(4096), trains(4096), {backend: "memory", mtu: 4096}} {
		size, seconds := strconv.Itoa(messageSize), strconv.Itoa(max(2, r.Seconds))
		rows = append(rows, row{
			work: r.throughDaemons("`ib_write_bw`", s, reportColumns[gigabits],
				"ib_write_bw", "-F", "--report_gbits", "-s", size, "-D", seconds),
			baseline: r.throughDaemons("`write_bw`", s, `"average_gbps":([0-9.]+)`,
				r.Roced, "perftest", "write_bw", "--json", "-s", size, "-D", seconds),
		})
	}
	return rows
}

// throughDaemons runs both ends of a program under roced run, and finds the rate in the client's output. They keep
// their rights, as the unit's clients do.
func (r *rig) throughDaemons(name string, s setting, pattern string, command ...string) measure {
	return measure{fmt.Sprintf("%s through the daemon, %v", name, s), gigabits, func() (float64, error) {
		return onVeth(s.mtu, func(hosts [2]*netlab.Host) (float64, error) {
			var commands [2][]string
			for side, host := range hosts {
				if s.backend == "memory" {
					hosts[side], commands[side] = hosts[1], slices.Concat([]string{r.Roced, "run", "--memory", "--"}, command)
					continue
				}
				d, err := r.startDaemon(host, s.flags(side))
				if err != nil {
					return 0, err
				}
				defer d.end()
				commands[side] = r.under(d, command...)
			}
			out, err := serverAndClient(hosts, perftestPort, commands[1], append(commands[0], addresses[1].String()))
			if err != nil {
				return 0, err
			}
			return findFigure(pattern, out)
		})
	}}
}
